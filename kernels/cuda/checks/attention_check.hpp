// Judges an attention path against the general one, in a job's own layout and on seeded data.
//
// Documents are uneven, with an empty one and one of a single token, and NaNs lie around every operand.
#pragma once

#include "core/batch_shape.hpp"
#include "kernels/attention.hpp"
#include "kernels/cuda/checks/check_bench.hpp"

namespace troupe::cuda {

struct AttentionCheck {
  // Of the call, only the pattern, the widths, the strides, the alignments and which operands it has count.
  // As Trials::Run.
  Defect run(const kernel::Attention& call,
             const std::function<void(const kernel::Attention&)>& attend) const;
  Defect run(const kernel::AttentionBackward& call,
             const std::function<void(const kernel::AttentionBackward&)>& differentiate) const;

  Device& device;
  cudaStream_t stream;
  BatchShape limits;  // No batch exceeds its tokens, documents and longest.
  bool compare;
};

}  // namespace troupe::cuda
