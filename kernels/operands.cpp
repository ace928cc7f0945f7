#include "kernels/operands.hpp"

#include <cstdint>
#include <variant>

#include "core/error.hpp"

namespace troupe::kernel {
namespace {

bool is_float(const View& view) {
  return view.dtype == DType::f32 || view.dtype == DType::bf16 || view.dtype == DType::f16;
}

bool is_matrix(const View& view, int64_t rows, int64_t cols, DType dtype) {
  return view.rows == rows && view.cols == cols && view.dtype == dtype;
}

template <class... Others>
bool alike(const View& first, const Others&... others) {
  return is_float(first) && (is_matrix(others, first.rows, first.cols, first.dtype) && ...);
}

bool is_float_row(const View& view, int64_t cols) {
  return is_float(view) && view.rows == 1 && view.cols == cols;
}

bool is_index_list(const View& view, int64_t count) {
  return is_matrix(view, count, 1, DType::i32) && count <= INT32_MAX;
}

bool suits(const Noise& noise, int64_t tokens) {
  return noise.rate == 0 || (noise.rate > 0 && noise.rate < 1 && is_index_list(noise.keys, tokens));
}

bool is_norm_weight(const View& weight, const View& input) {
  return weight.rows == 1 && weight.dtype == input.dtype && weight.cols > 0 && input.cols % weight.cols == 0;
}

bool is_optional_gradient(const View& gradient, const View& weight) {
  return !gradient.present() || is_matrix(gradient, 1, weight.cols, DType::f32);
}

bool works(const Matmul& call) {
  const View& c = call.c;
  const int64_t depth = call.depth();
  if (c.size() == 0 || (depth == 0 && call.accumulate)) return false;
  TROUPE_ASSERT(is_float(call.a) && (c.dtype == call.a.dtype || c.dtype == DType::f32));
  TROUPE_ASSERT((call.transpose_a ? call.a.cols : call.a.rows) == c.rows);
  TROUPE_ASSERT(call.transpose_b ? is_matrix(call.b, c.cols, depth, call.a.dtype)
                                 : is_matrix(call.b, depth, c.cols, call.a.dtype));
  TROUPE_ASSERT(!call.bias.present() || (!call.accumulate && is_matrix(call.bias, 1, c.cols, call.a.dtype)));
  TROUPE_ASSERT(call.scale == 1 || (!call.accumulate && !call.bias.present()));
  TROUPE_ASSERT(call.batch.count == 1 || (call.batch.count > 1 && !call.bias.present()));
  return true;
}

bool works(const ColumnSum& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(is_float(call.input) && is_matrix(call.sum, 1, call.input.cols, DType::f32));
  return true;
}

bool works(const FlagNonFinite& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(is_float(call.input) && is_matrix(call.flag, 1, 1, DType::f64));
  return true;
}

bool works(const Add& call) {
  TROUPE_ASSERT(is_matrix(call.sum, call.input.rows, call.input.cols, call.input.dtype));
  TROUPE_ASSERT(is_float(call.sum) || call.sum.dtype == DType::f64);
  return call.sum.size() > 0;
}

bool works(const Copy& call) {
  TROUPE_ASSERT(call.input.rows == call.output.rows && call.input.cols == call.output.cols);
  TROUPE_ASSERT(call.input.dtype == call.output.dtype || (is_float(call.input) && is_float(call.output)));
  return call.output.size() > 0;
}

bool works(const GatherRows& call) {
  const View& output = call.output;
  if (output.size() == 0) return false;
  TROUPE_ASSERT(is_float(output) && is_index_list(call.indices, output.rows));
  TROUPE_ASSERT(call.table.rows == 0 || is_matrix(call.table, call.table.rows, output.cols, output.dtype));
  return true;
}

bool works(const ScatterRows& call) {
  if (call.input.size() == 0 || call.table.rows == 0) return false;
  TROUPE_ASSERT(is_float(call.input) && is_index_list(call.indices, call.input.rows));
  TROUPE_ASSERT(call.table.cols == call.input.cols && call.table.rows <= INT32_MAX);
  TROUPE_ASSERT(call.table.dtype == call.input.dtype || call.table.dtype == DType::f32);
  return true;
}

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

bool works(const LayerNorm& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(alike(call.input, call.output) &&
                alike(call.input.row_range({0, 1}), call.weight, call.bias));
  TROUPE_ASSERT(call.addend.present() ? alike(call.input, call.addend, call.sum) : !call.sum.present());
  return true;
}

bool works(const LayerNormBackward& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(alike(call.input, call.output_gradient, call.input_gradient));
  TROUPE_ASSERT(!call.carried_gradient.present() || alike(call.input, call.carried_gradient));
  TROUPE_ASSERT(is_matrix(call.weight, 1, call.input.cols, call.input.dtype));
  TROUPE_ASSERT(call.weight_gradient.present() == call.bias_gradient.present());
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
  const int64_t head_size = call.angles.cols;
  TROUPE_ASSERT(is_float(call.heads) && is_matrix(call.angles, call.heads.rows, head_size, DType::f32));
  TROUPE_ASSERT(head_size > 0 && head_size % 2 == 0 && call.heads.cols % head_size == 0);
  return true;
}

bool is_gated(const View& gate_up, const View& result) {
  return is_float(result) && is_matrix(gate_up, result.rows, 2 * result.cols, result.dtype);
}

bool works(const SwiGlu& call) {
  if (call.output.size() == 0) return false;
  TROUPE_ASSERT(is_gated(call.gate_up, call.output));
  return true;
}

bool works(const SwiGluBackward& call) {
  if (call.output_gradient.size() == 0) return false;
  TROUPE_ASSERT(is_gated(call.gate_up, call.output_gradient) && alike(call.gate_up, call.gate_up_gradient));
  return true;
}

void check_attention(const Attention& call) {
  const AttentionPattern& pattern = call.pattern;
  TROUPE_ASSERT(pattern.head_size > 0 && pattern.group_size > 0 && pattern.group_offset >= 0);
  TROUPE_ASSERT(pattern.window == 0 || (pattern.window > 0 && pattern.causal));
  TROUPE_ASSERT(suits(pattern.noise, call.query.rows));
  TROUPE_ASSERT(alike(call.query, call.output) && alike(call.key, call.value));
  TROUPE_ASSERT(call.key.dtype == call.query.dtype);
  TROUPE_ASSERT(call.query.cols % pattern.head_size == 0 && call.key.cols % pattern.head_size == 0);
  const int64_t heads = call.query.cols / pattern.head_size;
  TROUPE_ASSERT(heads == 0 ||
                (heads - 1 + pattern.group_offset) / pattern.group_size < call.key.cols / pattern.head_size);
  TROUPE_ASSERT(is_matrix(call.log_sum, call.query.rows, heads, DType::f32));
  TROUPE_ASSERT(call.query.rows <= call.key.rows && call.key.rows <= INT32_MAX / 2);
  TROUPE_ASSERT(call.query.rows < call.key.rows ||
                (pattern.offsets.rows >= 2 && is_index_list(pattern.offsets, pattern.offsets.rows)));
}

bool works(const Attention& call) {
  if (call.query.size() == 0) return false;
  check_attention(call);
  return true;
}

// Key heads that no query reads still get their zeros.
bool works(const AttentionBackward& call) {
  const Attention& forward = call.forward;
  if (forward.query.rows == 0 || forward.key.cols == 0) return false;
  check_attention(forward);
  TROUPE_ASSERT(alike(forward.query, call.output_gradient, call.query_gradient));
  TROUPE_ASSERT(alike(forward.key, call.key_gradient, call.value_gradient));
  TROUPE_ASSERT(alike(forward.log_sum, call.scratch));
  return true;
}

bool works(const LogitStatistics& call) {
  const int64_t targets = call.logits.rows;
  if (targets == 0) return false;
  TROUPE_ASSERT(is_float(call.logits) && call.logits.cols > 0 && is_index_list(call.labels, targets));
  TROUPE_ASSERT(is_matrix(call.statistics, targets, logit_statistics_width, DType::f32));
  return true;
}

bool works(const CrossEntropy& call) {
  const int64_t targets = call.logits.rows;
  if (targets == 0) return false;
  const View& statistics = call.statistics;
  TROUPE_ASSERT(is_float(call.logits) && call.logits.cols > 0 && is_index_list(call.labels, targets));
  TROUPE_ASSERT(is_matrix(statistics, statistics.rows, logit_statistics_width, DType::f32));
  TROUPE_ASSERT(statistics.rows % targets == 0);
  TROUPE_ASSERT(!call.weights.present() || is_matrix(call.weights, targets, 1, DType::f32));
  TROUPE_ASSERT(!call.loss.present() || is_matrix(call.loss, 1, 1, DType::f64));
  return true;
}

bool works(const CountPredictions& call) {
  const View& logits = call.logits;
  if (logits.rows == 0) return false;
  TROUPE_ASSERT(is_float(logits) && logits.cols > 0 && logits.cols <= INT32_MAX / 2);
  TROUPE_ASSERT(is_index_list(call.labels, logits.rows) &&
                is_matrix(call.counts, 3, logits.cols, DType::f64));
  return true;
}

bool works(const SumOfSquares& call) {
  if (call.input.size() == 0) return false;
  TROUPE_ASSERT(is_matrix(call.input, 1, call.input.cols, DType::f32) &&
                is_matrix(call.sum, 1, 1, DType::f64));
  TROUPE_ASSERT(!call.total.present() || is_matrix(call.total, 1, 1, DType::f64));
  return true;
}

bool works(const PrepareUpdate& /*call*/) { return true; }

bool works(const UpdateTarget& target) {
  const View& weights = target.weights;
  if (weights.size() == 0) return false;
  TROUPE_ASSERT(is_matrix(weights, 1, weights.cols, DType::f32) && alike(weights, target.gradient));
  TROUPE_ASSERT(!target.working.present() || is_float_row(target.working, weights.cols));
  return true;
}

bool works(const AdamW& call) {
  if (!works(call.target)) return false;
  TROUPE_ASSERT(alike(call.target.weights, call.first_moment, call.second_moment));
  return true;
}

bool works(const Sgd& call) { return works(call.target); }

bool is_aligned(const View& view, int64_t elements) { return elements * size_of(view.dtype) % 16 == 0; }

template <class... Views>
bool have_aligned_rows(const Views&... views) {
  return ((reinterpret_cast<uintptr_t>(views.data) % 16 == 0 && is_aligned(views, views.stride) &&
           is_aligned(views, views.cols)) &&
          ...);
}

}  // namespace

bool has_aligned_rows(const Matmul& call) {
  const MatmulBatch& batch = call.batch;
  return have_aligned_rows(call.a, call.b, call.c) && is_aligned(call.a, batch.a_step) &&
         is_aligned(call.b, batch.b_step) && is_aligned(call.c, batch.c_step);
}

bool has_aligned_rows(const Attention& call) {
  return have_aligned_rows(call.query, call.key, call.value, call.output) &&
         is_aligned(call.query, call.pattern.head_size);
}

bool has_aligned_rows(const AttentionBackward& call) {
  return has_aligned_rows(call.forward) &&
         have_aligned_rows(call.output_gradient, call.query_gradient, call.key_gradient, call.value_gradient);
}

bool has_work(const KernelCall& call) {
  return std::visit([](const auto& arguments) { return works(arguments); }, call);
}

}  // namespace troupe::kernel
