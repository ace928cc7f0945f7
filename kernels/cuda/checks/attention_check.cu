#include "kernels/cuda/checks/attention_check.hpp"

#include <cmath>
#include <numeric>

#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/checks/elements.cuh"
#include "kernels/random_bits.hpp"

namespace troupe::cuda {
namespace {

using Lengths = std::vector<int64_t>;

constexpr int64_t guard_rows = 8;  // So many keep any stride's alignment.

// One document passes the window's edge. The others are short, so that the general kernel's time stays small
// however many tokens there are.
Lengths full_batch(const BatchShape& limits, int64_t window) {
  constexpr int64_t most_tokens = 16384;
  constexpr int64_t usual_longest = 1100;
  const bool reaches_edge = window > 0 && window < limits.longest && window <= most_tokens / 2;
  const int64_t longest = std::min(limits.longest, std::max(usual_longest, reaches_edge ? window + 150 : 0));
  int64_t left = std::min(limits.tokens, most_tokens);
  Lengths lengths;
  const auto append = [&](int64_t length) {
    if (std::ssize(lengths) == limits.documents || left == 0) return false;
    left -= lengths.emplace_back(std::min({length, longest, left}));
    return true;
  };
  for (const int64_t length : {longest, int64_t{1}, int64_t{0}, int64_t{37}}) append(length);
  while (append(
      std::max(left / std::max<int64_t>(limits.documents - std::ssize(lengths), 1), 101 + left % 97))) {
  }
  // The long one then starts inside a tile.
  std::rotate(lengths.begin(), lengths.begin() + 1,
              lengths.begin() + std::min<int64_t>(std::ssize(lengths), 4));
  return lengths;
}

// A small batch leaves a plan's documents unused, and takes other branches of troupe's own kernels.
std::vector<Lengths> batches_for(const AttentionCheck& check, int64_t window) {
  const BatchShape& limits = check.limits;
  const Lengths small = full_batch(
      {std::min<int64_t>(limits.tokens, 70), std::min<int64_t>(limits.documents, 2), 0, limits.longest}, 0);
  if (!check.compare) return {small};
  return {full_batch(limits, window), small};
}

__global__ void fill(View view, kernel::RandomBits bits, float bound) {
  for_each_item(view.size(), [&](int64_t i) {
    const float value = (static_cast<float>(bits[i] >> 8) * 0x1p-23F - 1) * bound;
    write_element(view, i / view.cols * view.stride + i % view.cols, value);
  });
}

// An element may be off by `absolute`, and by `relative` of the largest in its run of columns.
struct Tolerance {
  int64_t run;
  float absolute;
  float relative;
};

// The two have one layout. What lies between and around their rows must still be NaN.
__global__ void compare_rows(View got, View right, Tolerance tolerance, Findings* findings) {
  const int64_t runs = (got.stride + tolerance.run - 1) / tolerance.run;
  for_each_item((got.rows + 2 * guard_rows) * runs, [&](int64_t item) {
    const int64_t row = item / runs - guard_rows;
    const int64_t first = item % runs * tolerance.run;
    const int64_t end = std::min(first + tolerance.run, got.stride);
    const bool inside = row >= 0 && row < got.rows && first < got.cols;
    float largest = 0;
    for (int64_t col = first; inside && col < end; ++col)
      largest = fmaxf(largest, fabsf(read_element(right, row * got.stride + col)));
    for (int64_t col = first; col < end; ++col) {
      const float value = read_element(got, row * got.stride + col);
      const float expected = inside ? read_element(right, row * got.stride + col) : NAN;
      if (inside ? !(fabsf(value - expected) <= tolerance.absolute + tolerance.relative * largest)
                 : !std::isnan(value))
        return note_wrong(findings, row, col, value, expected);
    }
    if (item == 0) findings->compared = 1;
  });
}

// A scale of g² times the usual one gives the usual scores if queries and keys are divided by g. Their
// gradients then grow by g.
float gain_of(const kernel::AttentionPattern& pattern) {
  return std::sqrt(pattern.score_scale() * std::sqrt(static_cast<float>(pattern.head_size)));
}

// One batch's operands, with the general kernel's forward pass run on them.
class Batch {
 public:
  Batch(const AttentionCheck& check, const kernel::Attention& like, const Lengths& lengths)
      : bench_(check.device, check.stream),
        compare_(check.compare),
        gain_(gain_of(like.pattern)),
        forward_(like) {
    std::vector<int32_t> offsets(lengths.size() + 1);
    std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
    tokens_ = offsets.back();
    std::vector<int32_t> keys(tokens_);
    std::iota(keys.begin(), keys.end(), 1);
    forward_.pattern.offsets = bench_.upload(offsets);
    forward_.pattern.noise.keys = bench_.upload(keys);
    forward_.pattern.longest = *std::max_element(lengths.begin(), lengths.end());
    // Scores have a deviation of 3. So a few keys dominate each softmax, and one too many or too few shows.
    forward_.query = input(like.query, 3 / gain_);
    forward_.key = input(like.key, 3 / gain_);
    forward_.value = input(like.value, 1);
    if (like.sinks.present()) forward_.sinks = filled(per_head(like.sinks), 6);
    forward_ = with_new_results(forward_);
    run(bench_.queue(), forward_);
  }

  Defect check(const std::function<void(const kernel::Attention&)>& attend) {
    const kernel::Attention call = with_new_results(forward_);
    if (Defect defect = bench_.attempt([&] { attend(call); }); defect || !compare_) return defect;
    if (Defect defect = judge("log_sum", call.log_sum, forward_.log_sum, {1, 0x1p-7F, 0})) return defect;
    return judge_heads("output", call.output, forward_.output);
  }

  Defect check(kernel::AttentionBackward right,
               const std::function<void(const kernel::AttentionBackward&)>& differentiate) {
    right.forward = forward_;
    right.output_gradient = input(right.output_gradient, 1);
    const kernel::AttentionBackward call = with_new_results(right);
    if (Defect defect = bench_.attempt([&] { differentiate(call); }); defect || !compare_) return defect;
    right = with_new_results(right);
    run(bench_.queue(), right);
    if (Defect defect = judge_heads("queries' gradient", call.query_gradient, right.query_gradient, gain_))
      return defect;
    if (Defect defect = judge_heads("keys' gradient", call.key_gradient, right.key_gradient, gain_))
      return defect;
    if (Defect defect = judge_heads("values' gradient", call.value_gradient, right.value_gradient))
      return defect;
    if (!call.sink_gradient.present()) return std::nullopt;
    // Both sides sum the same terms in f32.
    return judge("sinks' gradient", call.sink_gradient, right.sink_gradient,
                 {call.sink_gradient.cols, 0x1p-8F, 0x1p-8F});
  }

 private:
  View guarded(const View& like, int64_t rows, int64_t stride) {
    const View memory = bench_.allocate(like, (rows + 2 * guard_rows) * stride);
    return {memory.at(guard_rows * stride), like.dtype, rows, like.cols, stride};
  }

  View result(const View& like) { return guarded(like, tokens_, like.stride); }
  View per_head(const View& like) { return guarded(like, 1, like.cols); }
  View input(const View& like, float bound) { return filled(result(like), bound); }

  View filled(const View& view, float bound) {
    launch(bench_.queue(), fill, item_grid(view.size()), view, kernel::random_bits(++inputs_, 0), bound);
    return view;
  }

  kernel::Attention with_new_results(kernel::Attention call) {
    for (View* view : {&call.output, &call.log_sum}) *view = result(*view);
    return call;
  }

  kernel::AttentionBackward with_new_results(kernel::AttentionBackward call) {
    for (View* view : {&call.query_gradient, &call.key_gradient, &call.value_gradient, &call.scratch})
      *view = result(*view);
    if (call.sink_gradient.present()) call.sink_gradient = filled(per_head(call.sink_gradient), 0);
    return call;
  }

  // Tensor cores round each term to bf16 at worst, and both sides round their results. This is about four
  // times what that comes to.
  Defect judge_heads(std::string_view name, const View& got, const View& right, float gain = 1) {
    return judge(name, got, right, {forward_.pattern.head_size, 0x1p-6F * gain, 0x1p-5F});
  }

  Defect judge(std::string_view name, const View& got, const View& right, Tolerance tolerance) {
    launch(bench_.queue(), compare_rows, item_grid(tokens_ * ceil_div(got.stride, tolerance.run)), got, right,
           tolerance, bench_.findings());
    return bench_.judge(name);
  }

  CheckBench bench_;
  const bool compare_;
  const float gain_;
  kernel::Attention forward_;
  int64_t tokens_ = 0;
  int32_t inputs_ = 0;
};

template <class Check>
Defect check_batches(const AttentionCheck& check, const kernel::Attention& like, Check check_one) {
  for (const Lengths& lengths : batches_for(check, like.pattern.window)) {
    Batch batch(check, like, lengths);
    if (Defect defect = check_one(batch)) return defect;
  }
  return std::nullopt;
}

}  // namespace

Defect AttentionCheck::run(const kernel::Attention& call,
                           const std::function<void(const kernel::Attention&)>& attend) const {
  return check_batches(*this, call, [&](Batch& batch) { return batch.check(attend); });
}

Defect AttentionCheck::run(const kernel::AttentionBackward& call,
                           const std::function<void(const kernel::AttentionBackward&)>& differentiate) const {
  return check_batches(*this, call.forward, [&](Batch& batch) { return batch.check(call, differentiate); });
}

}  // namespace troupe::cuda
