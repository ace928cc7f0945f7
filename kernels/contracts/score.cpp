// The operands and the work of the kernels in kernels/score.hpp.
#include "kernels/contracts/contracts.hpp"

namespace troupe::kernel {
namespace {

bool pools(const View& tokens, int64_t first_token, const View& offsets, const View& means) {
  return is_float(tokens) && first_token >= 0 && is_index_list(offsets, means.rows + 1) &&
         is_matrix(means, means.rows, tokens.cols, DType::f32);
}

bool has_values(const View& scores, const View& values) {
  return is_float(scores) && scores.cols > 0 && is_matrix(values, scores.rows, scores.cols, DType::f32);
}

}  // namespace

bool works(const PoolRows& call) {
  if (call.means.size() == 0) return false;
  TROUPE_ASSERT(pools(call.input, call.first_token, call.offsets, call.means));
  return true;
}

bool works(const PoolRowsBackward& call) {
  if (call.input_gradient.size() == 0) return false;
  TROUPE_ASSERT(call.means_gradient.rows > 0);
  TROUPE_ASSERT(pools(call.input_gradient, call.first_token, call.offsets, call.means_gradient));
  return true;
}

bool works(const ValueLoss& call) {
  if (call.scores.rows == 0) return false;
  TROUPE_ASSERT(has_values(call.scores, call.values));
  TROUPE_ASSERT(!call.gradient.present() || alike(call.scores, call.gradient));
  TROUPE_ASSERT(!call.weights.present() || is_matrix(call.weights, call.scores.rows, 1, DType::f32));
  TROUPE_ASSERT(!call.loss.present() || is_matrix(call.loss, 1, 1, DType::f64));
  return true;
}

bool works(const TallyValues& call) {
  if (call.scores.rows == 0) return false;
  TROUPE_ASSERT(has_values(call.scores, call.values) && is_matrix(call.targets, 1, 2, DType::f64));
  TROUPE_ASSERT(is_matrix(call.sums, sums_for(call.criterion), call.scores.cols, DType::f64));
  return true;
}

WorkSize size_of(const PoolRows& call) { return moving(call.input, call.means); }
WorkSize size_of(const PoolRowsBackward& call) { return moving(call.input_gradient, call.means_gradient); }
WorkSize size_of(const ValueLoss& call) { return moving(call.scores, call.values, call.gradient); }
WorkSize size_of(const TallyValues& call) { return moving(call.scores, call.values); }

}  // namespace troupe::kernel
