// The operands and the work of the kernels in kernels/delta.hpp.
#include "kernels/contracts/contracts.hpp"
#include "kernels/delta_chunks.hpp"

namespace troupe::kernel {
namespace {

bool are_document_offsets(const View& offsets, int64_t tokens) {
  return offsets.rows >= 2 && is_index_list(offsets, offsets.rows) && tokens <= INT32_MAX / 2;
}

void check_convolution(const View& offsets, const View& input, const View& weight) {
  TROUPE_ASSERT(are_document_offsets(offsets, input.rows));
  TROUPE_ASSERT(weight.cols >= 1 && weight.cols <= largest_convolution_size);
  TROUPE_ASSERT(is_matrix(weight, input.cols, weight.cols, input.dtype));
}

void check_delta_rule(const DeltaInputs& inputs, const View& workspace, bool backward) {
  const DeltaHeads& heads = inputs.heads;
  const int64_t tokens = inputs.value.rows;
  const DType dtype = inputs.value.dtype;
  TROUPE_ASSERT(heads.key_heads > 0 && heads.value_heads % heads.key_heads == 0);
  TROUPE_ASSERT(heads.key_size > 0 && heads.key_size <= largest_delta_key_size);
  TROUPE_ASSERT(are_document_offsets(inputs.offsets, tokens));
  TROUPE_ASSERT(inputs.value.cols == heads.value_heads * heads.value_size);
  TROUPE_ASSERT(is_matrix(inputs.query, tokens, heads.key_heads * heads.key_size, dtype));
  TROUPE_ASSERT(is_matrix(inputs.strength, tokens, heads.value_heads, dtype));
  TROUPE_ASSERT(is_matrix(inputs.log_rate, 1, heads.value_heads, dtype));
  TROUPE_ASSERT(alike(inputs.query, inputs.key) && alike(inputs.strength, inputs.step) &&
                alike(inputs.log_rate, inputs.step_bias));
  TROUPE_ASSERT(workspace.dtype == DType::f32 && workspace.contiguous());
  TROUPE_ASSERT(workspace.size() >= delta_workspace_size(heads, tokens, dtype, backward));
}

}  // namespace

bool works(const CausalConvolution& call) {
  if (call.input.size() == 0) return false;
  check_convolution(call.offsets, call.input, call.weight);
  TROUPE_ASSERT(alike(call.input, call.output));
  TROUPE_ASSERT(call.history.present() || !call.resumes);
  TROUPE_ASSERT(!call.history.present() ||
                (call.offsets.rows == 2 &&
                 is_matrix(call.history, call.weight.cols - 1, call.input.cols, call.input.dtype)));
  return true;
}

bool works(const CausalConvolutionBackward& call) {
  if (call.input.size() == 0) return false;
  check_convolution(call.offsets, call.input, call.weight);
  TROUPE_ASSERT(alike(call.input, call.output_gradient, call.input_gradient));
  TROUPE_ASSERT(!call.weight_gradient.present() ||
                is_matrix(call.weight_gradient, call.weight.rows, call.weight.cols, DType::f32));
  return true;
}

bool works(const DeltaRule& call) {
  const DeltaInputs& inputs = call.inputs;
  const DeltaHeads& heads = inputs.heads;
  if (inputs.value.size() == 0) return false;
  check_delta_rule(inputs, call.workspace, false);
  TROUPE_ASSERT(alike(inputs.value, call.output));
  TROUPE_ASSERT(call.state.present() || !call.resumes);
  TROUPE_ASSERT(!call.state.present() ||
                (inputs.offsets.rows == 2 &&
                 is_matrix(call.state, heads.value_heads * heads.key_size, heads.value_size, DType::f32)));
  return true;
}

bool works(const DeltaRuleBackward& call) {
  const DeltaInputs& inputs = call.inputs;
  if (inputs.value.size() == 0) return false;
  check_delta_rule(inputs, call.workspace, true);
  TROUPE_ASSERT(alike(inputs.query, call.query_gradient, call.key_gradient));
  TROUPE_ASSERT(alike(inputs.value, call.output_gradient, call.value_gradient));
  TROUPE_ASSERT(alike(inputs.strength, call.strength_gradient, call.step_gradient));
  for (const View& sum : {call.log_rate_gradient, call.step_bias_gradient})
    TROUPE_ASSERT(!sum.present() || is_matrix(sum, 1, inputs.heads.value_heads, DType::f32));
  return true;
}

WorkSize size_of(const CausalConvolution& call) { return moving(call.input, call.weight, call.output); }

WorkSize size_of(const CausalConvolutionBackward& call) {
  return moving(call.input, call.weight, call.output_gradient, call.input_gradient);
}

// The flops are those of the rule token by token, which reads the state twice and adds to it once.
WorkSize size_of(const DeltaRule& call) {
  const DeltaInputs& inputs = call.inputs;
  const DeltaHeads& heads = inputs.heads;
  return {fmt::format("{} x {}/{} heads of {}/{} {}", inputs.value.rows, heads.key_heads, heads.value_heads,
                      heads.key_size, heads.value_size, name_of(inputs.value.dtype)),
          6 * inputs.value.size() * heads.key_size, 2 * (inputs.query.bytes() + inputs.value.bytes())};
}

WorkSize size_of(const DeltaRuleBackward& call) {
  const WorkSize forward = size_of(DeltaRule{call.inputs});
  return {forward.shape, 2 * forward.flops, 2 * forward.bytes};
}

}  // namespace troupe::kernel
