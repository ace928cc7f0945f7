// An attention call of either direction as a list of operands, and the calls that cuDNN must not get.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "kernels/attention.hpp"

namespace troupe::cuda::cudnn {

namespace operand {
// The forward pass has only the operands before output_gradient.
enum Index : int {
  query,
  key,
  value,
  output,
  log_sum,
  output_gradient,
  query_gradient,
  key_gradient,
  value_gradient,
  count
};
}  // namespace operand

template <class T>
using PerOperand = std::array<T, operand::count>;

// What two calls must have in common to share a plan.
struct Layout {
  bool backward = false;
  bool causal = true;
  DType dtype = DType::bf16;
  int64_t heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_size = 0;
  int64_t window = 0;
  float scale = 1;
  PerOperand<int64_t> strides{};

  int operands() const { return backward ? operand::count : operand::output_gradient; }
  bool writes(int index) const { return index >= (backward ? operand::query_gradient : operand::output); }
  int64_t heads_of(int index) const;
  int64_t head_size_of(int index) const { return index == operand::log_sum ? 1 : head_size; }
  int64_t cols_of(int index) const { return heads_of(index) * head_size_of(index); }
  DType dtype_of(int index) const { return index == operand::log_sum ? DType::f32 : dtype; }

  std::string text() const;

  auto operator<=>(const Layout&) const = default;
};

// The size of a call, or the most that a plan takes.
struct Extent {
  int64_t tokens = 0;
  int64_t documents = 0;
  int64_t longest = 0;

  bool holds(const Extent& other) const {
    return tokens >= other.tokens && documents >= other.documents && longest >= other.longest;
  }

  // The tokens there would be if every document were the longest.
  int64_t padded_tokens() const { return documents * longest; }

  bool operator==(const Extent&) const = default;
};

struct Call {
  kernel::AttentionPattern pattern;
  bool backward = false;
  PerOperand<View> views;
  View sinks;  // These two are no operands of a graph: cuDNN gets no call that has them.
  View sink_gradient;

  Layout layout() const;
  Extent extent() const;
};

Call call_of(const kernel::Attention& call);
Call call_of(const kernel::AttentionBackward& call);

// Why cuDNN must not get the call on this architecture (89 is Ada), as a clause; or nothing if it may.
std::optional<std::string> objection(const Call& call, int architecture);

}  // namespace troupe::cuda::cudnn
