// The operands and the work of the kernels in kernels/update.hpp and kernels/lean_update.hpp.
#include "kernels/contracts/contracts.hpp"

namespace troupe::kernel {
namespace {

bool is_f32_or_bf16_row(const View& view) {
  return is_float_row(view, view.cols) && view.dtype != DType::f16;
}

bool is_table(const Segments& segments) {
  return segments.table != nullptr && segments.count > 0 &&
         segments.first % (1 << Segment::most_block_bits) == 0;
}

bool is_empty_or_row(const View& view, int64_t cols, DType dtype) {
  return view.cols == cols && (cols == 0 || is_matrix(view, 1, cols, dtype));
}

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
  TROUPE_ASSERT(is_f32_or_bf16_row(call.input) && is_matrix(call.sum, 1, 1, DType::f64));
  TROUPE_ASSERT(!call.total.present() || is_matrix(call.total, 1, 1, DType::f64));
  return true;
}

bool works(const PrepareUpdate& /*call*/) { return true; }

bool works(const AdamW& call) {
  if (!has_weights(call.target)) return false;
  TROUPE_ASSERT(alike(call.target.weights, call.first_moment, call.second_moment));
  return true;
}

bool works(const RmsProp& call) {
  if (!has_weights(call.target)) return false;
  TROUPE_ASSERT(alike(call.target.weights, call.mean_square));
  return true;
}

bool works(const Sgd& call) { return has_weights(call.target); }

bool works(const RoundedAdd& call) {
  if (call.sum.size() == 0) return false;
  TROUPE_ASSERT(is_matrix(call.sum, 1, call.sum.cols, DType::bf16) &&
                is_matrix(call.input, 1, call.sum.cols, DType::f32));
  TROUPE_ASSERT(is_table(call.segments));
  return true;
}

bool works(const LeanUpdate& call) {
  const View& weights = call.target.weights;
  if (weights.size() == 0) return false;
  TROUPE_ASSERT(weights.dtype == DType::f32 ? has_weights(call.target) : !call.target.working.present());
  TROUPE_ASSERT(is_f32_or_bf16_row(weights) && alike(weights, call.target.gradient) &&
                is_table(call.segments));
  const int64_t codes = call.first.codes.cols;
  for (const Moment& moment : {call.first, call.second}) {
    TROUPE_ASSERT(
        is_empty_or_row(moment.plain, call.has_moments() ? weights.cols - codes : 0, weights.dtype));
    TROUPE_ASSERT(is_empty_or_row(moment.codes, codes, DType::u8) &&
                  is_empty_or_row(moment.scales, call.first.scales.cols, DType::f32));
  }
  return true;
}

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

WorkSize size_of(const RmsProp& call) {
  WorkSize size = size_of(Sgd{call.target});
  size.bytes += 2 * call.mean_square.bytes();
  return size;
}

WorkSize size_of(const RoundedAdd& call) {
  return moving(call.sum, call.input, call.replaces ? View{} : call.sum);
}

WorkSize size_of(const LeanUpdate& call) {
  WorkSize size = size_of(Sgd{call.target});
  size.bytes += 4 * (call.first.plain.bytes() + call.first.codes.bytes() + call.first.scales.bytes());
  return size;
}

}  // namespace troupe::kernel
