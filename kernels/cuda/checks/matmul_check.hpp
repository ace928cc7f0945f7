// Judges kernels for one form of matmul at its real shape, by a sample of the result's elements.
//
// The operands are small whole numbers, so every order of summing is exact, on tensor cores too. A sound
// kernel then differs from the reference only by the rounding of its result.
#pragma once

#include "kernels/cuda/checks/check_bench.hpp"
#include "kernels/dense.hpp"

namespace troupe::cuda {

class MatmulCheck {
 public:
  using Multiply = std::function<void(const kernel::Matmul&)>;

  // Makes operands with the call's shapes, strides and alignments.
  MatmulCheck(Device& device, cudaStream_t stream, const kernel::Matmul& largest);

  // `shape` differs from the largest call only by having fewer rows. As Trials::Run.
  Defect run(kernel::Matmul shape, bool compare, const Multiply& multiply);

 private:
  CheckBench bench_;
  View a_;
  View b_;
  View c_;
  View bias_;
};

}  // namespace troupe::cuda
