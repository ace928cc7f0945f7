// The kernels' CPU bodies. Their bits depend on the instruction set, never on the thread count or on timing.
#pragma once

#include "kernels/kernels.hpp"

namespace troupe {

class CpuKernels final : public Kernels {
 public:
  void launch(Stream& stream, const KernelCall& call) override;
};

}  // namespace troupe
