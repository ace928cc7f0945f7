// The kernels of objectives on whole documents. They do little for each row, and have no vector code.
#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/objective_rules.hpp"

namespace troupe::cpu {
namespace {

template <class Call>
void apply_to_each(ThreadPool& pool, const Call& call, int64_t count, void (*rule)(const Call&, int64_t)) {
  constexpr int64_t cost = 64;  // Of one, in elements of a vectorised kernel.
  for_each_row_block(pool, count, cost, [&](Range block) {
    for (int64_t index = block.begin; index < block.end; ++index) rule(call, index);
  });
}

}  // namespace

void run(ThreadPool& pool, const kernel::TargetScores& call) {
  apply_to_each(pool, call, call.scores.rows, kernel::score_target);
}

void run(ThreadPool& /*pool*/, const kernel::SumTargets& call) {
  const int64_t cols = call.values.cols;
  const View values = View::matrix(body_scratch(call.values.size()), DType::f32, call.values.rows, cols);
  copy_matrix(call.values, values);
  for (int64_t document = 0; document < call.sums.rows; ++document) {
    const Range rows = kernel::rows_of_document(call, document);
    auto* sums = call.sums.row<double>(document);
    for (int64_t row = rows.begin; row < rows.end; ++row)
      for (int64_t col = 0; col < cols; ++col) sums[col] += values.row<float>(row)[col];
  }
}

void run(ThreadPool& pool, const kernel::PreferenceLoss& call) {
  apply_to_each(pool, call, kernel::examples_in(call), kernel::rate_example);
}

void run(ThreadPool& pool, const kernel::PolicyLoss& call) {
  apply_to_each(pool, call, call.scores.rows, kernel::rate_token);
}

}  // namespace troupe::cpu
