// Runs one stream's matmuls, and owns the algorithms that were chosen and checked for them.
//
// Only a's row count varies with the batch, in every form that a layer uses. Counts that are within a quarter
// of each other share an algorithm, so there are few, and all can be tried before the first step.
#pragma once

#include <array>
#include <map>
#include <unordered_map>

#include "kernels/cuda/checks/matmul_check.hpp"
#include "kernels/cuda/cublas.hpp"
#include "kernels/cuda/invariant_matmuls.hpp"
#include "kernels/cuda/stream_context.hpp"

namespace troupe::cuda {

class MatmulRunner {
 public:
  explicit MatmulRunner(StreamContext& context);

  void run(const Queue& queue, const kernel::Matmul& call);

 private:
  using Choice = std::optional<Cublas::Algorithm>;  // Without one, troupe's own kernel runs.

  // The calls that differ only in their addresses and their count of rows.
  struct Form {
    Cublas::Descriptors descriptors;
    int64_t prepared_rows = 0;  // Up to so many, only algorithms that passed their trial run.
    std::vector<Cublas::Algorithm> sound;
    std::vector<Cublas::Algorithm> unsound;
    std::map<int64_t, Choice> by_bucket;
    std::unordered_map<int64_t, Choice> by_rows;
    bool warned = false;
  };

  class Preparation;

  Form& form_of(const kernel::Matmul& call);
  Choice choose(Form& form, const kernel::Matmul& call);
  View usable_bias(const Queue& queue, const kernel::Matmul& call);
  void warn_of_own_kernel(Form& form, const kernel::Matmul& call, std::string_view reason) const;

  StreamContext& context_;
  Cublas cublas_;
  InvariantMatmuls invariant_{context_, cublas_};  // Batch-invariant kernels have these forms instead.
  std::map<std::array<int64_t, 20>, Form> forms_;
};

}  // namespace troupe::cuda
