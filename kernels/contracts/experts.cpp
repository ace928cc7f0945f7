// The operands and the work of the kernels in kernels/experts.hpp.
#include "kernels/contracts/contracts.hpp"
#include "kernels/contracts/packed.hpp"

namespace troupe::kernel {
namespace {

bool is_routing(const Routing& routing) {
  return is_float(routing.logits) && routing.choices > 0 && routing.choices <= routing.logits.cols;
}

bool is_tally_or_absent(const View& view, const Routing& routing) {
  return !view.present() || is_matrix(view, 1, routing.logits.cols, DType::f64);
}

bool are_offsets(const View& offsets, int64_t experts) {
  return experts > 0 && is_index_list(offsets, experts + 1);
}

bool has_slots(const SlotRows& source, int64_t slots) {
  return is_float(source.matrix) &&
         (source.rows.present() ? is_index_list(source.rows, slots) : source.matrix.rows == slots);
}

bool has_gate_inputs(const ExpertGate& call) {
  return is_float(call.gate_up) && call.gate_up.cols % 2 == 0 && call.weights.dtype == call.gate_up.dtype &&
         are_offsets(call.offsets, call.weights.cols) && is_index_list(call.tokens, call.gate_up.rows);
}

bool is_half_as_wide(const View& view, const View& gate_up) {
  return is_matrix(view, gate_up.rows, gate_up.cols / 2, gate_up.dtype);
}

int64_t bytes_of_slots(const SlotRows& source, int64_t slots) {
  return slots * source.matrix.cols * troupe::size_of(source.matrix.dtype);
}

}  // namespace

bool works(const Route& call) {
  if (call.routing.logits.rows == 0) return false;
  TROUPE_ASSERT(is_routing(call.routing) && alike(call.routing.logits, call.weights));
  return true;
}

bool works(const RouteBackward& call) {
  if (call.routing.logits.rows == 0) return false;
  TROUPE_ASSERT(is_routing(call.routing) && is_tally_or_absent(call.counts, call.routing));
  TROUPE_ASSERT(alike(call.routing.logits, call.weight_gradient, call.logit_gradient));
  return true;
}

bool works(const TallyRoutes& call) {
  if (call.routing.logits.rows == 0 || (!call.counts.present() && !call.probabilities.present()))
    return false;
  TROUPE_ASSERT(is_routing(call.routing) && is_tally_or_absent(call.counts, call.routing));
  TROUPE_ASSERT(is_tally_or_absent(call.probabilities, call.routing));
  return true;
}

bool works(const SortRoutes& call) {
  const int64_t tokens = call.weights.rows;
  if (tokens == 0) return false;
  TROUPE_ASSERT(is_float(call.weights) && are_offsets(call.offsets, call.weights.cols));
  TROUPE_ASSERT(call.places.cols > 0 && is_matrix(call.places, tokens, call.places.cols, DType::i32));
  TROUPE_ASSERT(is_index_list(call.tokens, call.places.size()));
  return true;
}

bool works(const GroupedMatmul& call) {
  const int64_t experts = call.experts();
  const int64_t depth = call.input.matrix.cols;
  const int64_t width = call.output.cols;
  const DType dtype = call.output.dtype;
  if (call.output.size() == 0 || (depth == 0 && call.accumulate)) return false;
  TROUPE_ASSERT(are_offsets(call.offsets, experts));
  TROUPE_ASSERT(has_slots(call.input, call.output.rows) && call.input.matrix.dtype == dtype);
  const int64_t rows = experts * (call.transposed ? width : depth);
  const int64_t cols = call.transposed ? depth : width;
  TROUPE_ASSERT(call.format.present() ? is_packed(call.weights, call.format, rows, cols)
                                      : is_matrix(call.weights, rows, cols, dtype));
  TROUPE_ASSERT(!call.bias.present() || (!call.accumulate && is_matrix(call.bias, experts, width, dtype)));
  return true;
}

bool works(const GroupedWeightGradient& call) {
  if (call.gradient.size() == 0 || (call.slots == 0 && call.accumulate)) return false;
  TROUPE_ASSERT(call.gradient.dtype == DType::f32);
  if (call.slots == 0) return true;
  TROUPE_ASSERT(are_offsets(call.offsets, call.experts()) && call.a.matrix.dtype == call.b.matrix.dtype);
  TROUPE_ASSERT(has_slots(call.a, call.slots) && has_slots(call.b, call.slots));
  TROUPE_ASSERT(
      is_matrix(call.gradient, call.experts() * call.a.matrix.cols, call.b.matrix.cols, DType::f32));
  return true;
}

bool works(const GroupedColumnSum& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(is_float(call.input) && are_offsets(call.offsets, call.sums.rows));
  TROUPE_ASSERT(is_matrix(call.sums, call.sums.rows, call.input.cols, DType::f32));
  return true;
}

bool works(const ExpertGate& call) {
  if (call.gate_up.size() == 0) return false;
  TROUPE_ASSERT(has_gate_inputs(call) && is_half_as_wide(call.output, call.gate_up));
  return true;
}

bool works(const ExpertGateBackward& call) {
  const ExpertGate& forward = call.forward;
  if (forward.gate_up.size() == 0) return false;
  TROUPE_ASSERT(has_gate_inputs(forward) && is_half_as_wide(call.output_gradient, forward.gate_up));
  TROUPE_ASSERT(alike(forward.gate_up, call.gate_up_gradient) &&
                alike(forward.weights, call.weight_gradient));
  return true;
}

bool works(const SumSlots& call) {
  const View& output = call.output;
  if (output.size() == 0) return false;
  TROUPE_ASSERT(is_float(output) && is_matrix(call.input, call.input.rows, output.cols, output.dtype));
  TROUPE_ASSERT(is_matrix(call.places, output.rows, call.places.cols, DType::i32));
  return true;
}

WorkSize size_of(const Route& call) { return moving(call.routing.logits, call.weights); }

WorkSize size_of(const RouteBackward& call) { return moving(call.routing.logits, call.logit_gradient); }

WorkSize size_of(const TallyRoutes& call) { return moving(call.routing.logits); }

WorkSize size_of(const SortRoutes& call) { return moving(call.weights, call.tokens, call.places); }

// The host does not know the offsets, so the rest assume that every slot and every expert is used.
WorkSize size_of(const GroupedMatmul& call) {
  const View& output = call.output;
  const int64_t depth = call.input.matrix.cols;
  return {fmt::format("{} x {} x {} N{} {} over {} experts", output.rows, output.cols, depth,
                      call.transposed ? 'T' : 'N', name_of(output.dtype), call.experts()),
          2 * output.size() * depth,
          bytes_of_slots(call.input, output.rows) + call.weights.bytes() +
              (call.accumulate ? 2 : 1) * output.bytes()};
}

WorkSize size_of(const GroupedWeightGradient& call) {
  const View& a = call.a.matrix;
  const View& b = call.b.matrix;
  return {fmt::format("{} x {} x {} TN {} over {} experts", a.cols, b.cols, call.slots, name_of(a.dtype),
                      call.experts()),
          2 * a.cols * b.cols * call.slots,
          bytes_of_slots(call.a, call.slots) + bytes_of_slots(call.b, call.slots) +
              (call.accumulate ? 2 : 1) * call.gradient.bytes()};
}

WorkSize size_of(const GroupedColumnSum& call) { return moving(call.input); }

WorkSize size_of(const ExpertGate& call) { return moving(call.gate_up, call.output); }

WorkSize size_of(const ExpertGateBackward& call) {
  return moving(call.forward.gate_up, call.output_gradient, call.gate_up_gradient);
}

WorkSize size_of(const SumSlots& call) { return moving(call.input, call.output); }

}  // namespace troupe::kernel
