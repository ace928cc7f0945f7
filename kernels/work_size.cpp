#include "kernels/work_size.hpp"

#include <fmt/format.h>

namespace troupe::kernel {
namespace {

// The first operand gives the shape. One that is both read and written is listed twice.
template <class... Views>
WorkSize moving(const View& first, const Views&... others) {
  return {fmt::format("{} x {} {}", first.rows, first.cols, name_of(first.dtype)), 0,
          (first.bytes() + ... + others.bytes())};
}

// m x n x k, and which operands are transposed.
WorkSize size_of(const Matmul& call) {
  const int64_t count = call.batch.count;
  return {fmt::format("{}{} x {} x {} {}{} {}{}", count > 1 ? fmt::format("{} of ", count) : "", call.c.rows,
                      call.c.cols, call.depth(), call.transpose_a ? 'T' : 'N', call.transpose_b ? 'T' : 'N',
                      name_of(call.a.dtype), call.c.dtype != call.a.dtype ? " into float32" : ""),
          2 * count * call.c.size() * call.depth(),
          count * (call.a.bytes() + call.b.bytes() + (call.accumulate ? 2 : 1) * call.c.bytes())};
}

WorkSize size_of(const Attention& call) {
  const AttentionPattern& pattern = call.pattern;
  const int64_t length = call.key.rows / std::max<int64_t>(pattern.offsets.rows - 1, 1);
  const int64_t reach = pattern.window > 0 ? std::min(pattern.window, length) : length;
  const int64_t keys_seen =
      pattern.causal && length > 0 ? reach - reach * (reach - 1) / (2 * length) : length;
  return {fmt::format("{} x {}/{} heads of {} {}", call.query.rows, call.query.cols / pattern.head_size,
                      call.key.cols / pattern.head_size, pattern.head_size, name_of(call.query.dtype)),
          4 * call.query.size() * keys_seen, 2 * (call.query.bytes() + call.key.bytes())};
}

WorkSize size_of(const AttentionBackward& call) {
  const WorkSize forward = size_of(call.forward);
  return {forward.shape, 2 * forward.flops, 2 * forward.bytes};
}

WorkSize size_of(const ColumnSum& call) { return moving(call.input); }
WorkSize size_of(const FlagNonFinite& call) { return moving(call.input); }
WorkSize size_of(const Add& call) { return moving(call.input, call.sum, call.sum); }
WorkSize size_of(const Copy& call) { return moving(call.input, call.output); }
WorkSize size_of(const GatherRows& call) { return moving(call.output, call.output); }
WorkSize size_of(const ScatterRows& call) {
  const View rows = call.table.row_range({0, call.input.rows});
  return moving(call.input, rows, rows);
}
WorkSize size_of(const RmsNorm& call) { return moving(call.input, call.addend, call.sum, call.output); }
WorkSize size_of(const LayerNorm& call) { return moving(call.input, call.addend, call.sum, call.output); }
WorkSize size_of(const RmsNormBackward& call) {
  return moving(call.input, call.output_gradient, call.carried_gradient, call.input_gradient);
}
WorkSize size_of(const LayerNormBackward& call) {
  return moving(call.input, call.output_gradient, call.carried_gradient, call.input_gradient);
}
WorkSize size_of(const RopeAngles& call) { return moving(call.angles); }
WorkSize size_of(const Rope& call) { return moving(call.heads, call.heads, call.angles); }
WorkSize size_of(const SwiGlu& call) { return moving(call.output, call.gate_up); }
WorkSize size_of(const SwiGluBackward& call) {
  return moving(call.output_gradient, call.gate_up, call.gate_up_gradient);
}
WorkSize size_of(const Activate& call) { return moving(call.input, call.output); }
WorkSize size_of(const ActivateBackward& call) {
  return moving(call.input, call.output_gradient, call.input_gradient);
}
WorkSize size_of(const Blend& call) { return moving(call.input, call.addend, call.output); }
WorkSize size_of(const LogitStatistics& call) { return moving(call.logits); }
WorkSize size_of(const CrossEntropy& call) {
  return call.differentiate ? moving(call.logits, call.logits) : moving(call.statistics);
}
WorkSize size_of(const CountPredictions& call) { return moving(call.logits); }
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

}  // namespace

WorkSize size_of_work(const KernelCall& call) {
  return std::visit([](const auto& arguments) { return size_of(arguments); }, call);
}

}  // namespace troupe::kernel
