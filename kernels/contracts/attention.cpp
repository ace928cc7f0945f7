// The operands and the work of the kernels in kernels/attention.hpp.
#include "kernels/contracts/contracts.hpp"

namespace troupe::kernel {
namespace {

void check_attention(const Attention& call) {
  const AttentionPattern& pattern = call.pattern;
  TROUPE_ASSERT(pattern.head_size > 0 && pattern.group_size > 0 && pattern.group_offset >= 0);
  TROUPE_ASSERT(pattern.window >= 0);
  TROUPE_ASSERT(pattern.scale >= 0 && std::isfinite(pattern.scale));
  TROUPE_ASSERT(pattern.cap >= 0 && std::isfinite(pattern.cap));
  TROUPE_ASSERT(suits(pattern.noise, call.query.rows));
  TROUPE_ASSERT(alike(call.query, call.output) && alike(call.key, call.value));
  TROUPE_ASSERT(call.key.dtype == call.query.dtype);
  TROUPE_ASSERT(call.query.cols % pattern.head_size == 0 && call.key.cols % pattern.head_size == 0);
  const int64_t heads = call.query.cols / pattern.head_size;
  TROUPE_ASSERT(heads == 0 ||
                (heads - 1 + pattern.group_offset) / pattern.group_size < call.key.cols / pattern.head_size);
  TROUPE_ASSERT(is_matrix(call.log_sum, call.query.rows, heads, DType::f32));
  TROUPE_ASSERT(!call.sinks.present() || is_float_row(call.sinks, heads));
  TROUPE_ASSERT(call.query.rows == call.key.rows && call.key.rows <= INT32_MAX / 2);
  TROUPE_ASSERT(pattern.offsets.rows >= 2 && is_index_list(pattern.offsets, pattern.offsets.rows));
}

}  // namespace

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
  TROUPE_ASSERT(
      !call.sink_gradient.present() ||
      (forward.sinks.present() && is_matrix(call.sink_gradient, 1, forward.sinks.cols, DType::f32)));
  return true;
}

WorkSize size_of(const Attention& call) {
  const AttentionPattern& pattern = call.pattern;
  const int64_t length = call.key.rows / std::max<int64_t>(pattern.offsets.rows - 1, 1);
  const int64_t reach = pattern.window > 0 ? std::min(pattern.window, length) : length;
  // The pairs that both ends of a document cut from a band to either side.
  const int64_t cut = reach * (reach - 1);
  const int64_t keys_seen = length == 0      ? 0
                            : pattern.causal ? reach - cut / (2 * length)
                                             : 2 * reach - 1 - cut / length;
  return {fmt::format("{} x {}/{} heads of {} {}", call.query.rows, call.query.cols / pattern.head_size,
                      call.key.cols / pattern.head_size, pattern.head_size, name_of(call.query.dtype)),
          4 * call.query.size() * keys_seen, 2 * (call.query.bytes() + call.key.bytes())};
}

WorkSize size_of(const AttentionBackward& call) {
  const WorkSize forward = size_of(call.forward);
  return {forward.shape, 2 * forward.flops, 2 * forward.bytes};
}

}  // namespace troupe::kernel
