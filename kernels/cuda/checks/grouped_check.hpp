// Judges a kernel for one form of grouped matmul, by a sample of the result's elements.
//
// The call's sizes are cut down to a little over one tile, since a second copy of a layer's experts might not
// fit. Experts have no slot, one, a few and many, and some rows are idle. The operands are small whole
// numbers, so every order of summing is exact.
#pragma once

#include "kernels/cuda/checks/check_bench.hpp"
#include "kernels/experts.hpp"

namespace troupe::cuda {

struct GroupedCheck {
  enum class Form { plain, transposed, weight_gradient };

  static GroupedCheck of(const kernel::GroupedMatmul& call);
  static GroupedCheck of(const kernel::GroupedWeightGradient& call);

  // All that tells two checks apart.
  std::string subject() const;

  // As Trials::Run, with the kind of call that the check was made of.
  Defect run(CheckBench& bench, bool compare,
             const std::function<void(const kernel::GroupedMatmul&)>& multiply) const;
  Defect run(CheckBench& bench, bool compare,
             const std::function<void(const kernel::GroupedWeightGradient&)>& multiply) const;

  Form form;
  DType dtype;
  int64_t most_slots;  // Of one expert.
  int64_t left_cols;   // Of the input, or of a.
  int64_t result_cols;
};

}  // namespace troupe::cuda
