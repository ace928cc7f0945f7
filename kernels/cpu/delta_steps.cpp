// The delta rule token by token. A task takes one value head through one document, and works in the slot that
// the state is left in.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/delta_steps.cpp"
#include <hwy/foreach_target.h>

#include <cmath>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/delta_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

// One token of one value head. The key and the query are normalised.
struct HeadToken {
  std::array<float, kernel::largest_delta_key_size> key{};
  std::array<float, kernel::largest_delta_key_size> query{};
  float decay = 0;
  float strength = 0;
};

template <class T>
float element_at(const View& view, int64_t row, int64_t col) {
  return hn::GetLane(load(view.row<T>(row) + col, 1));
}

template <class T>
void normalise_head(const T* raw, int64_t size, float length, float* result) {
  for (int64_t i = 0; i < size; i += lanes) store(load(raw + i, size - i), result + i);
  scale_row(result, length / std::sqrt(dot(result, result, size) + kernel::delta_epsilon), size, result);
}

template <class T>
void read_token(const kernel::DeltaInputs& inputs, int64_t row, int64_t head, HeadToken& token) {
  const int64_t size = inputs.heads.key_size;
  const int64_t col = head / inputs.heads.group_size() * size;
  normalise_head(inputs.key.row<T>(row) + col, size, 1, token.key.data());
  normalise_head(inputs.query.row<T>(row) + col, size, 1 / std::sqrt(static_cast<float>(size)),
                 token.query.data());
  const float rate = std::exp(element_at<T>(inputs.log_rate, 0, head));
  const float step = element_at<T>(inputs.step, row, head) + element_at<T>(inputs.step_bias, 0, head);
  token.decay = std::exp(-rate * (std::max(step, 0.0F) + std::log1p(std::exp(-std::abs(step)))));
  token.strength = 1 / (1 + std::exp(-element_at<T>(inputs.strength, row, head)));
}

// Takes so many vectors of the state's columns past the token. Each has `left` elements.
template <int64_t Vectors, class T>
HWY_INLINE void step_columns(const HeadToken& token, const View& state, int64_t col, int64_t left,
                             const T* value, T* output) {
  const Vector decay = splat(token.decay);
  Vector sums[Vectors];
  Vector updates[Vectors];
  for (Vector& sum : sums) sum = zeros();
  for (int64_t i = 0; i < state.rows; ++i) {
    const float* row = state.row<float>(i) + col;
#pragma GCC unroll 4
    for (int64_t j = 0; j < Vectors; ++j)
      sums[j] = hn::MulAdd(load(row + j * lanes, left), splat(token.key[i]), sums[j]);
  }
#pragma GCC unroll 4
  for (int64_t j = 0; j < Vectors; ++j) {
    updates[j] =
        hn::Mul(hn::NegMulAdd(decay, sums[j], load(value + col + j * lanes, left)), splat(token.strength));
    sums[j] = zeros();
  }
  for (int64_t i = 0; i < state.rows; ++i) {
    float* row = state.row<float>(i) + col;
    const Vector key = splat(token.key[i]);
    const Vector query = splat(token.query[i]);
#pragma GCC unroll 4
    for (int64_t j = 0; j < Vectors; ++j) {
      const Vector next = hn::MulAdd(key, updates[j], hn::Mul(load(row + j * lanes, left), decay));
      store(next, row + j * lanes, left);
      sums[j] = hn::MulAdd(next, query, sums[j]);
    }
  }
#pragma GCC unroll 4
  for (int64_t j = 0; j < Vectors; ++j) store(sums[j], output + col + j * lanes, left);
}

template <class T>
void step_head_as(const kernel::DeltaSteps& call, Range tokens, int64_t head, const View state) {
  constexpr int64_t wide = 4;
  HeadToken token;
  for (int64_t row = tokens.begin; row < tokens.end; ++row) {
    read_token<T>(call.inputs, row, head, token);
    const T* value = call.inputs.value.row<T>(row) + head * state.cols;
    T* output = call.output.row<T>(row) + head * state.cols;
    int64_t col = 0;
    for (; col + wide * lanes <= state.cols; col += wide * lanes)
      step_columns<wide>(token, state, col, lanes, value, output);
    for (; col < state.cols; col += lanes)
      step_columns<1>(token, state, col, state.cols - col, value, output);
  }
}

void step_head(const kernel::DeltaSteps& call, const SlottedDocument& document, int64_t head) {
  const kernel::DeltaHeads& heads = call.inputs.heads;
  const auto state_in = [&](int64_t slot) {
    return call.states.row_range(Range{0, 1}.shifted(slot * heads.value_heads + head).scaled(heads.key_size));
  };
  const View state = state_in(document.to);
  if (document.from < 0) {
    std::fill_n(state.as<float>(), state.size(), 0.0F);
  } else if (document.from != document.to) {
    copy_matrix(state_in(document.from), state);
  }
  with_storage(call.output.dtype, [&]<class T>(T) { step_head_as<T>(call, document.tokens, head, state); });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(step_head);

void run(ThreadPool& pool, const kernel::DeltaSteps& call) {
  const kernel::DeltaHeads& heads = call.inputs.heads;
  const std::vector<SlottedDocument> documents =
      documents_of(call.documents, call.output.rows, call.states.rows / (heads.value_heads * heads.key_size));
  for_each_task(pool, std::ssize(documents) * heads.value_heads, [&](int64_t task) {
    HWY_DYNAMIC_DISPATCH(step_head)(call, documents[task / heads.value_heads], task % heads.value_heads);
  });
}

}  // namespace troupe::cpu
#endif
