// The operands and the work of the kernels in kernels/activation.hpp.
#include "kernels/contracts/contracts.hpp"

namespace troupe::kernel {
namespace {

bool is_norm_weight(const View& weight, const View& input) {
  return weight.rows == 1 && weight.dtype == input.dtype && weight.cols > 0 && input.cols % weight.cols == 0;
}

bool is_optional_gradient(const View& gradient, const View& weight) {
  return !gradient.present() || is_matrix(gradient, 1, weight.cols, DType::f32);
}

bool is_row_sum(const View& sums, const View& input) { return is_matrix(sums, input.rows, 1, DType::f32); }

bool has_split_norm_inputs(const SplitRmsNorm& call) {
  return alike(call.input.row_range({0, 1}), call.weight) && is_row_sum(call.squares, call.input) &&
         call.whole_width >= call.input.cols;
}

}  // namespace

bool works(const RmsNorm& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(alike(call.input, call.output) && is_norm_weight(call.weight, call.input));
  TROUPE_ASSERT(call.addend.present() ? alike(call.input, call.addend, call.sum) : !call.sum.present());
  return true;
}

bool works(const RmsNormBackward& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(alike(call.input, call.output_gradient, call.input_gradient));
  TROUPE_ASSERT(!call.carried_gradient.present() || alike(call.input, call.carried_gradient));
  TROUPE_ASSERT(is_norm_weight(call.weight, call.input));
  TROUPE_ASSERT(is_optional_gradient(call.weight_gradient, call.weight));
  return true;
}

bool works(const RowDot& call) {
  if (call.a.rows == 0) return false;
  TROUPE_ASSERT(call.a.cols > 0 && alike(call.a, call.b));
  TROUPE_ASSERT(!call.weight.present() || alike(call.a.row_range({0, 1}), call.weight));
  TROUPE_ASSERT(is_row_sum(call.output, call.a) || alike(call.a.col_range({0, 1}), call.output));
  return true;
}

bool works(const SplitRmsNorm& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(has_split_norm_inputs(call) && alike(call.input, call.output));
  return true;
}

bool works(const SplitRmsNormBackward& call) {
  const View& input = call.forward.input;
  if (input.size() == 0) return false;
  TROUPE_ASSERT(has_split_norm_inputs(call.forward) && is_row_sum(call.dots, input));
  TROUPE_ASSERT(alike(input, call.output_gradient, call.input_gradient));
  TROUPE_ASSERT(is_optional_gradient(call.weight_gradient, call.forward.weight));
  return true;
}

bool works(const LayerNorm& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(alike(call.input, call.output) && alike(call.input.row_range({0, 1}), call.weight));
  TROUPE_ASSERT(!call.bias.present() || alike(call.weight, call.bias));
  TROUPE_ASSERT(call.addend.present() ? alike(call.input, call.addend, call.sum) : !call.sum.present());
  return true;
}

bool works(const LayerNormBackward& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(alike(call.input, call.output_gradient, call.input_gradient));
  TROUPE_ASSERT(!call.carried_gradient.present() || alike(call.input, call.carried_gradient));
  TROUPE_ASSERT(is_matrix(call.weight, 1, call.input.cols, call.input.dtype));
  TROUPE_ASSERT(call.weight_gradient.present() || !call.bias_gradient.present());
  TROUPE_ASSERT(is_optional_gradient(call.weight_gradient, call.weight) &&
                is_optional_gradient(call.bias_gradient, call.weight));
  return true;
}

bool works(const Activate& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(alike(call.input, call.output));
  return true;
}

bool works(const ActivateBackward& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(alike(call.input, call.output_gradient, call.input_gradient));
  return true;
}

bool works(const Blend& call) {
  if (call.input.size() == 0) return false;
  const Range run{0, call.width()};
  TROUPE_ASSERT(!run.empty() && std::max(call.input.cols, call.output.cols) % run.size() == 0);
  TROUPE_ASSERT(alike(call.input.col_range(run), call.output.col_range(run)));
  TROUPE_ASSERT(suits(call.noise, call.input.rows));
  TROUPE_ASSERT(!call.addend.present() || alike(call.output, call.addend));
  return true;
}

bool works(const RopeAngles& call) {
  if (call.angles.size() == 0) return false;
  TROUPE_ASSERT(is_index_list(call.positions, call.angles.rows));
  TROUPE_ASSERT(is_matrix(call.frequencies, 1, call.frequencies.cols, DType::f32));
  TROUPE_ASSERT(is_matrix(call.angles, call.angles.rows, 2 * call.frequencies.cols, DType::f32));
  return true;
}

bool works(const Rope& call) {
  if (call.heads.size() == 0) return false;
  const int64_t rotated = call.angles.cols;
  TROUPE_ASSERT(is_float(call.heads) && is_matrix(call.angles, call.heads.rows, rotated, DType::f32));
  TROUPE_ASSERT(rotated > 0 && rotated % 2 == 0 && rotated <= call.head_size);
  TROUPE_ASSERT(call.heads.cols % call.head_size == 0);
  return true;
}

bool works(const Gate& call) {
  if (call.gate.size() == 0) return false;
  TROUPE_ASSERT(alike(call.gate, call.up, call.output));
  return true;
}

bool works(const GateBackward& call) {
  if (call.gate.size() == 0) return false;
  TROUPE_ASSERT(alike(call.gate, call.up, call.output_gradient, call.gate_gradient, call.up_gradient));
  return true;
}

bool works(const Scale& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(alike(call.input, call.output));
  const View& by = call.by;
  TROUPE_ASSERT(!by.present() || is_matrix(by, by.rows == 1 ? 1 : call.input.rows,
                                           by.cols == 1 ? 1 : call.input.cols, call.input.dtype));
  return true;
}

WorkSize size_of(const RmsNorm& call) { return moving(call.input, call.addend, call.sum, call.output); }

WorkSize size_of(const LayerNorm& call) { return moving(call.input, call.addend, call.sum, call.output); }

WorkSize size_of(const RmsNormBackward& call) {
  return moving(call.input, call.output_gradient, call.carried_gradient, call.input_gradient);
}

WorkSize size_of(const LayerNormBackward& call) {
  return moving(call.input, call.output_gradient, call.carried_gradient, call.input_gradient);
}

WorkSize size_of(const RowDot& call) { return moving(call.a, call.b.data == call.a.data ? View{} : call.b); }

WorkSize size_of(const SplitRmsNorm& call) { return moving(call.input, call.output); }

WorkSize size_of(const SplitRmsNormBackward& call) {
  return moving(call.forward.input, call.output_gradient, call.input_gradient);
}

WorkSize size_of(const RopeAngles& call) { return moving(call.angles); }

WorkSize size_of(const Rope& call) {
  View rotated = call.heads;
  if (call.head_size > 0) rotated.cols = call.heads.cols / call.head_size * call.angles.cols;
  return moving(rotated, rotated, call.angles);
}

WorkSize size_of(const Gate& call) { return moving(call.gate, call.up, call.output); }

WorkSize size_of(const GateBackward& call) {
  return moving(call.gate, call.up, call.output_gradient, call.gate_gradient, call.up_gradient);
}

WorkSize size_of(const Scale& call) { return moving(call.input, call.by, call.output); }

WorkSize size_of(const Activate& call) { return moving(call.input, call.output); }

WorkSize size_of(const ActivateBackward& call) {
  return moving(call.input, call.output_gradient, call.input_gradient);
}

WorkSize size_of(const Blend& call) { return moving(call.input, call.addend, call.output); }

}  // namespace troupe::kernel
