#include "kernels/cuda/cudnn/call.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe::cuda::cudnn {
namespace {

// cuDNN moves 16 bytes at a time, and checks neither addresses nor strides.
constexpr int64_t alignment = 16;

bool aligned(const Call& call, const Layout& layout) {
  for (int index = 0; index < layout.operands(); ++index) {
    const View& view = call.views[index];
    if (reinterpret_cast<uintptr_t>(view.data) % alignment != 0) return false;
    if (index != operand::log_sum && view.stride * size_of(view.dtype) % alignment != 0) return false;
  }
  return true;
}

}  // namespace

int64_t Layout::heads_of(int index) const {
  switch (index) {
    case operand::key:
    case operand::value:
    case operand::key_gradient:
    case operand::value_gradient: return key_value_heads;
    default: return heads;
  }
}

std::string Layout::text() const {
  return fmt::format("{} {} of {}/{} heads of {} in {}, window {}, scale {}, strides {}",
                     causal ? "causal" : "two-sided", backward ? "backward" : "forward", heads,
                     key_value_heads, head_size, name_of(dtype), window, scale, fmt::join(strides, " "));
}

Layout Call::layout() const {
  Layout result{.backward = backward,
                .causal = pattern.causal,
                .dtype = views[operand::query].dtype,
                .heads = views[operand::query].cols / pattern.head_size,
                .key_value_heads = views[operand::key].cols / pattern.head_size,
                .head_size = pattern.head_size,
                .window = pattern.window,
                .scale = pattern.score_scale()};
  for (int index = 0; index < result.operands(); ++index) result.strides[index] = views[index].stride;
  return result;
}

Extent Call::extent() const {
  const int64_t tokens = views[operand::query].rows;
  return {tokens, std::max<int64_t>(pattern.offsets.rows - 1, 0),
          pattern.longest == 0 ? tokens : std::min(pattern.longest, tokens)};
}

Call call_of(const kernel::Attention& call) {
  return {call.pattern, false, {call.query, call.key, call.value, call.output, call.log_sum}, call.sinks};
}

Call call_of(const kernel::AttentionBackward& call) {
  const kernel::Attention& forward = call.forward;
  return {forward.pattern,
          true,
          {forward.query, forward.key, forward.value, forward.output, forward.log_sum, call.output_gradient,
           call.query_gradient, call.key_gradient, call.value_gradient},
          forward.sinks,
          call.sink_gradient};
}

std::optional<std::string> objection(const Call& call, int architecture) {
  const Layout layout = call.layout();
  const Extent extent = call.extent();
  const int generation = architecture / 10;
  if (layout.dtype != DType::bf16 && layout.dtype != DType::f16)
    return fmt::format("it takes bfloat16 and float16, not {}", name_of(layout.dtype));
  if (generation != 8 && generation != 9 && generation != 10 && generation != 12)
    return fmt::format("it is used on SM8x, SM9x, SM10x and SM12x, not on SM{}", architecture);

  // cuDNN takes multiples of 8, but at those its packed backward buffers have a known fault.
  const int64_t largest_head = generation == 9 ? 256 : 128;
  if (layout.head_size % 16 != 0 || layout.head_size > largest_head) {
    return fmt::format("it takes head sizes that are multiples of 16 up to {}, not {}", largest_head,
                       layout.head_size);
  }
  if (extent.tokens == 0 || extent.documents == 0 || layout.heads == 0)
    return "the call has no tokens or no heads";
  if (call.pattern.group_offset != 0 || layout.heads != layout.key_value_heads * call.pattern.group_size)
    return "a rank's query heads are not whole groups of the key/value heads";
  if (call.pattern.noise.rate > 0) return "its dropout would depend on the layout";
  if (call.pattern.cap > 0) return "it is not used for capped scores";
  if (call.sinks.present()) return "it is not used for attention sinks";
  if (layout.window > 0 && !layout.causal) return "it is not used for windows to both sides";
  if (!aligned(call, layout)) return fmt::format("the rows are not aligned to {} bytes", alignment);
  if (layout.strides[operand::log_sum] != layout.heads) return "log_sum has gaps between its rows";
  return std::nullopt;
}

}  // namespace troupe::cuda::cudnn
