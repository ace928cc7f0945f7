// The operands and the work of the kernels in kernels/delta.hpp, and of their steps in kernels/sampling.hpp.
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

bool have_slots(const StateSlots& documents) {
  return is_matrix(documents.slots, documents.offsets.rows - 1, 2, DType::i32);
}

void check_delta_inputs(const DeltaInputs& inputs, const View& offsets) {
  const DeltaHeads& heads = inputs.heads;
  const int64_t tokens = inputs.value.rows;
  const DType dtype = inputs.value.dtype;
  TROUPE_ASSERT(heads.key_heads > 0 && heads.value_heads % heads.key_heads == 0);
  TROUPE_ASSERT(heads.key_size > 0 && heads.key_size <= largest_delta_key_size);
  TROUPE_ASSERT(are_document_offsets(offsets, tokens));
  TROUPE_ASSERT(inputs.value.cols == heads.value_heads * heads.value_size);
  TROUPE_ASSERT(is_matrix(inputs.query, tokens, heads.key_heads * heads.key_size, dtype));
  TROUPE_ASSERT(is_matrix(inputs.strength, tokens, heads.value_heads, dtype));
  TROUPE_ASSERT(is_matrix(inputs.log_rate, 1, heads.value_heads, dtype));
  TROUPE_ASSERT(alike(inputs.query, inputs.key) && alike(inputs.strength, inputs.step) &&
                alike(inputs.log_rate, inputs.step_bias));
}

void check_delta_rule(const DeltaInputs& inputs, const View& workspace, bool backward) {
  check_delta_inputs(inputs, inputs.offsets);
  TROUPE_ASSERT(workspace.dtype == DType::f32 && workspace.contiguous());
  TROUPE_ASSERT(workspace.size() >=
                delta_workspace_size(inputs.heads, inputs.value.rows, inputs.value.dtype, backward));
}

}  // namespace

bool works(const CausalConvolution& call) {
  if (call.input.size() == 0) return false;
  check_convolution(call.offsets, call.input, call.weight);
  TROUPE_ASSERT(alike(call.input, call.output));
  return true;
}

// Here and in DeltaSteps, a document without tokens still moves its state.
bool works(const ConvolutionSteps& call) {
  if (call.documents.slots.rows == 0 || call.input.cols == 0) return false;
  check_convolution(call.documents.offsets, call.input, call.weight);
  TROUPE_ASSERT(have_slots(call.documents) && alike(call.input, call.output));
  const View& history = call.history;
  const int64_t kept = call.weight.cols - 1;
  TROUPE_ASSERT(kept == 0 || (history.rows >= kept && history.rows % kept == 0 &&
                              is_matrix(history, history.rows, call.input.cols, call.input.dtype)));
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
  if (inputs.value.size() == 0) return false;
  check_delta_rule(inputs, call.workspace, false);
  TROUPE_ASSERT(alike(inputs.value, call.output));
  return true;
}

bool works(const DeltaSteps& call) {
  const DeltaInputs& inputs = call.inputs;
  if (call.documents.slots.rows == 0 || inputs.value.cols == 0) return false;
  check_delta_inputs(inputs, call.documents.offsets);
  TROUPE_ASSERT(have_slots(call.documents) && alike(inputs.value, call.output));
  const View& states = call.states;
  TROUPE_ASSERT(is_matrix(states, states.rows, inputs.heads.value_size, DType::f32) && states.contiguous());
  TROUPE_ASSERT(states.rows > 0 && states.rows % (inputs.heads.value_heads * inputs.heads.key_size) == 0);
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

WorkSize size_of(const ConvolutionSteps& call) {
  WorkSize size = moving(call.input, call.weight, call.output);
  size.bytes += 2 * call.documents.slots.rows * (call.weight.cols - 1) * call.input.cols *
                troupe::size_of(call.input.dtype);
  return size;
}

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

WorkSize size_of(const DeltaSteps& call) {
  WorkSize size = size_of(DeltaRule{call.inputs});
  size.bytes += 2 * call.documents.slots.rows * call.inputs.heads.key_size * call.inputs.value.cols *
                troupe::size_of(DType::f32);
  return size;
}

WorkSize size_of(const DeltaRuleBackward& call) {
  const WorkSize forward = size_of(DeltaRule{call.inputs});
  return {forward.shape, 2 * forward.flops, 2 * forward.bytes};
}

}  // namespace troupe::kernel
