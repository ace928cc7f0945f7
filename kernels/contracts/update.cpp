// The operands and the work of the kernels in kernels/update.hpp.
#include "kernels/contracts/contracts.hpp"

namespace troupe::kernel {
namespace {

bool has_weights(const UpdateTarget& target) {
  const View& weights = target.weights;
  if (weights.size() == 0) return false;
  TROUPE_ASSERT(is_matrix(weights, 1, weights.cols, DType::f32) && alike(weights, target.gradient));
  TROUPE_ASSERT(!target.working.present() || is_float_row(target.working, weights.cols));
  return true;
}

}  // namespace

bool works(const SumOfSquares& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(is_matrix(call.input, 1, call.input.cols, DType::f32) &&
                is_matrix(call.sum, 1, 1, DType::f64));
  TROUPE_ASSERT(!call.total.present() || is_matrix(call.total, 1, 1, DType::f64));
  return true;
}

bool works(const PrepareUpdate& /*call*/) { return true; }

bool works(const AdamW& call) {
  if (!has_weights(call.target)) return false;
  TROUPE_ASSERT(alike(call.target.weights, call.first_moment, call.second_moment));
  return true;
}

bool works(const Sgd& call) { return has_weights(call.target); }

WorkSize size_of(const SumOfSquares& call) { return moving(call.input); }

WorkSize size_of(const PrepareUpdate& /*call*/) { return {}; }

WorkSize size_of(const Sgd& call) {
  const UpdateTarget& target = call.target;
  return moving(target.weights, target.weights, target.gradient, target.working);
}

WorkSize size_of(const AdamW& call) {
  WorkSize size = size_of(Sgd{call.target});
  size.bytes += 2 * (call.first_moment.bytes() + call.second_moment.bytes());
  return size;
}

}  // namespace troupe::kernel
