// The kernels' CPU bodies. Their bits depend on the instruction set, never on the thread count or on timing.
#pragma once

#include "kernels/kernels.hpp"

namespace troupe {

class CpuKernels final : public Kernels {
 public:
  // If batch-invariant, the bits that a document gets depend on no other document of the batch, nor on its
  // place among them.
  explicit CpuKernels(bool batch_invariant = false) : batch_invariant_(batch_invariant) {}

  void launch(Stream& stream, const KernelCall& call) override;
  void launch_side_by_side(Stream& stream, const std::vector<std::vector<KernelCall>>& sequences) override;

 private:
  const bool batch_invariant_;
};

}  // namespace troupe
