// Attention's backward pass. Each weight is recomputed once: a task owns its queries' gradients, and tasks
// take turns to add to those of a tile of keys.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention_backward.cpp"
#include <hwy/foreach_target.h>

#include <vector>

#include "kernels/cpu/attention_tiles-inl.hpp"
#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/invariant.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

struct PanelState {
  static constexpr int64_t tile_count = 5;

  Panel panel;
  float* query_rows = nullptr;
  float* query_columns = nullptr;
  float* incoming_rows = nullptr;  // The output's gradient.
  float* incoming_columns = nullptr;
  float* outgoing_columns = nullptr;       // The query's gradient, not yet scaled.
  std::array<float, panel_width> log_sum;  // In base 2.
  std::array<float, panel_width> mean;  // Of the weights' gradients under the softmax: output · its gradient.
};

// One tile of keys, with what this task adds to its gradients.
struct KeyTile {
  static constexpr int64_t tile_count = 4;

  KeyTile(float* memory, HeadShape shape)
      : keys(memory),
        values(keys + shape.tile_floats()),
        key_gradients(values + shape.tile_floats()),
        value_gradients(key_gradients + shape.tile_floats()) {}

  float* keys;
  float* values;
  float* key_gradients;
  float* value_gradients;
};

template <class T>
float dot(const T* head, const float* row, int64_t size) {
  Vector products = zeros();
  for (int64_t i = 0; i < size; i += lanes)
    products = hn::MulAdd(load(head + i, size - i), load(row + i), products);
  return sum_of(products);
}

// Also leaves the means in the call's scratch.
void start_panel(const kernel::AttentionBackward& call, HeadShape shape, PanelState& state, float* memory) {
  const Panel& panel = state.panel;
  state.query_rows = memory;
  state.query_columns = memory + shape.panel_floats();
  state.incoming_rows = memory + 2 * shape.panel_floats();
  state.incoming_columns = memory + 3 * shape.panel_floats();
  state.outgoing_columns = memory + 4 * shape.panel_floats();
  for (const View& view : {call.forward.query, call.output_gradient, call.forward.output})
    prefetch_queries(view, panel, shape);
  read_queries(call.forward.query, panel, shape, state.query_rows);
  rows_to_columns(state.query_rows, panel, shape, shape.score_scale(), state.query_columns);
  read_queries(call.output_gradient, panel, shape, state.incoming_rows);
  rows_to_columns(state.incoming_rows, panel, shape, 1, state.incoming_columns);
  std::fill_n(state.outgoing_columns, shape.panel_floats(), 0.0F);
  state.log_sum.fill(0);
  state.mean.fill(0);
  for (int64_t lane = 0; lane < panel.size; ++lane) {
    with_storage(call.forward.output.dtype, [&]<class T>(T) {
      state.mean[lane] = dot(head_of<T>(call.forward.output, panel, lane, shape),
                             state.incoming_rows + lane * shape.padded, shape.size);
    });
    call.scratch.row<float>(panel.token[lane])[panel.head[lane]] = state.mean[lane];
    const float log_sum = call.forward.log_sum.row<float>(panel.token[lane])[panel.head[lane]];
    state.log_sum[lane] = static_cast<float>(log_sum * std::numbers::log2e);
  }
}

// 1 - tanh², from a capped score over its cap. A hidden key's is zero.
HWY_INLINE Vector slope_of_cap(Vector bent) { return hn::Max(hn::NegMulAdd(bent, bent, splat(1)), zeros()); }

// Scores become the weights that met the values, and those weights' gradients become the scores' before the
// cap.
template <bool Drops, bool Caps>
void differentiate_softmax(const Encounter& encounter, const PanelState& state, kernel::Dropout dropout,
                           float* scores, float* gradients) {
  const int64_t keys = encounter.keys.size();
  const Vector inverse_cap = splat(Caps ? 1 / encounter.shape.cap : 0);
  for (int64_t lane = 0; lane < state.panel.size; lane += lanes) {
    const Vector log_sum = load(&state.log_sum[lane]);
    const Vector mean = load(&state.mean[lane]);
    States states = encounter.noise(lane);
#pragma GCC unroll 4
    for (int64_t key = 0; key < keys; ++key, states = advanced(states, 1)) {
      const int64_t at = key * panel_width + lane;
      const Vector score = load(scores + at);
      const Vector weight = exp2(hn::Sub(score, log_sum));
      const Vector factor =
          Drops ? hn::IfThenZeroElse(dropped(states, dropout), splat(dropout.boost)) : splat(1);
      const Vector gradient = load(gradients + at);
      store(Drops ? hn::Mul(weight, factor) : weight, scores + at);
      const Vector slope = hn::Mul(weight, hn::Sub(Drops ? hn::Mul(gradient, factor) : gradient, mean));
      store(Caps ? hn::Mul(slope, slope_of_cap(hn::Mul(score, inverse_cap))) : slope, gradients + at);
    }
  }
}

// `scores` has room for two tiles of them.
void differentiate_encounter(const Encounter& encounter, const PanelState& state, const KeyTile& tile,
                             float rate, float* scores) {
  float* gradients = scores + score_floats;
  encounter.score(tile.keys, state.query_columns, scores);
  encounter.cap(scores);
  encounter.mask(scores);
  encounter.score(tile.values, state.incoming_columns, gradients);
  const auto capped = rate > 0 ? differentiate_softmax<true, true> : differentiate_softmax<false, true>;
  const auto plain = rate > 0 ? differentiate_softmax<true, false> : differentiate_softmax<false, false>;
  (encounter.shape.cap > 0 ? capped : plain)(encounter, state, kernel::Dropout(rate), scores, gradients);
  encounter.sum_over_queries(scores, state.incoming_rows, tile.value_gradients);
  encounter.sum_over_queries(gradients, state.query_rows, tile.key_gradients);
  encounter.sum_over_keys(tile.keys, gradients, state.outgoing_columns);
}

// heads = rows · factor, or heads += rows · factor
void write_keys(const float* rows, HeadShape shape, float factor, bool accumulate, const View& heads) {
  for (int64_t key = 0; key < heads.rows; ++key, rows += shape.padded) {
    float* head = heads.row<float>(key);
    for (int64_t i = 0, left = shape.size; left > 0; i += lanes, left -= lanes)
      store(hn::MulAdd(load(rows + i), splat(factor), accumulate ? load(head + i, left) : zeros()), head + i,
            left);
  }
}

// Asks for these keys' gradients, and for the keys that take their place in the next tile.
HWY_INLINE void prefetch_share(const kernel::AttentionBackward& call, const QueryBlock& block,
                               HeadShape shape, Range keys) {
  prefetch_next_tile(call.forward, keys, block.key_head, shape);
  prefetch_keys(call.key_gradient, keys, block.key_head, shape);
  prefetch_keys(call.value_gradient, keys, block.key_head, shape);
}

// A task's progress is the number of the first tile to which it may still add.
void differentiate_attention(const kernel::AttentionBackward& call, const AttentionLayout& layout,
                             int64_t task, Progress* progress) {
  const HeadShape shape(call.forward.pattern);
  const float rate = call.forward.pattern.noise.rate;
  const QueryBlock block = layout.block(task);
  const int64_t panels = block.panels(panel_width);
  const int64_t shared_floats = 2 * score_floats + KeyTile::tile_count * shape.tile_floats();
  const int64_t state_floats = PanelState::tile_count * shape.panel_floats();
  float* scores = thread_scratch(shared_floats + panels * state_floats);
  const KeyTile tile(scores + 2 * score_floats, shape);

  std::array<PanelState, most_block_queries / panel_width> states;
  for (int64_t index = 0; index < panels; ++index) {
    states[index].panel = layout.panel(block, index, panel_width);
    start_panel(call, shape, states[index], scores + shared_floats + index * state_floats);
  }
  // The blocks that see a tile are consecutive, so each follows just one other. The first overwrites.
  const int64_t leader = task - layout.key_heads();
  const Range leader_tiles = leader >= 0 ? layout.tiles(layout.block(leader)) : Range{};
  const Range tiles = layout.tiles(block);
  const Range head = Range{block.key_head, block.key_head + 1}.scaled(shape.size);
  for (int64_t number = tiles.begin; number < tiles.end; ++number) {
    const Range keys = layout.keys_of_tile(number);
    read_keys(call.forward.key, keys, block.key_head, shape, tile.keys);
    read_keys(call.forward.value, keys, block.key_head, shape, tile.values);
    std::fill_n(tile.key_gradients, shape.tile_floats(), 0.0F);
    std::fill_n(tile.value_gradients, shape.tile_floats(), 0.0F);
    for (int64_t index = 0; index < panels; ++index) {
      prefetch_share(call, block, shape, Partition{keys.size(), panels}[index].shifted(keys.begin));
      const Encounter encounter(states[index].panel, keys, shape);
      if (!encounter.keys.empty()) differentiate_encounter(encounter, states[index], tile, rate, scores);
    }
    const bool follows = leader_tiles.contains(number);
    const auto next = static_cast<int32_t>(number + 1);
    if (follows) progress[leader].await(next);
    write_keys(tile.key_gradients, shape, shape.scale, follows,
               call.key_gradient.row_range(keys).col_range(head));
    write_keys(tile.value_gradients, shape, 1, follows, call.value_gradient.row_range(keys).col_range(head));
    progress[task].reach(next);
  }
  for (int64_t index = 0; index < panels; ++index) {
    const PanelState& state = states[index];
    prefetch_queries(call.query_gradient, state.panel, shape);
    columns_to_rows(state.outgoing_columns, state.panel, shape, shape.scale, state.query_rows);
    write_queries(state.query_rows, state.panel, shape, call.query_gradient);
  }
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(differentiate_attention);

namespace {

// A sink is a score whose value is zero, so its gradient is its weight times minus the query's mean.
void add_sink_gradient(ThreadPool& pool, const kernel::AttentionBackward& call) {
  const View& log_sum = call.forward.log_sum;
  for_each_task(pool, log_sum.cols, [&](int64_t head) {
    const float sink = sink_of(call.forward, head);
    double sum = 0;
    for (int64_t token = 0; token < log_sum.rows; ++token)
      sum += std::exp(sink - log_sum.row<float>(token)[head]) * call.scratch.row<float>(token)[head];
    call.sink_gradient.as<float>()[head] -= static_cast<float>(sum);
  });
}

// The gradients of the keys and the values are f32 here, whatever the other operands are.
void differentiate_in_f32(ThreadPool& pool, const kernel::AttentionBackward& call, AttentionParts::Cut cut) {
  const AttentionParts parts(call, cut);
  std::vector<Progress> progress(parts.tasks());
  for_each_task(pool, parts.tasks(), [&](int64_t task) {
    const Progress::Scope scope(progress[task]);
    const auto& [offsets, part, layout, first] = parts.part_of(task);
    HWY_DYNAMIC_DISPATCH(differentiate_attention)(part, layout, task - first, &progress[first]);
  });
  if (call.sink_gradient.present()) add_sink_gradient(pool, call);
  // No task writes the gradients of a head that no query head reads.
  const AttentionLayout& layout = parts.part_of(0).layout;
  const int64_t size = call.forward.pattern.head_size;
  for (int64_t key_head = 0; key_head < layout.key_heads(); ++key_head) {
    if (!layout.query_heads(key_head).empty()) continue;
    for (const View& gradient : {call.key_gradient, call.value_gradient})
      for (int64_t row = 0; row < gradient.rows; ++row)
        std::fill_n(gradient.row<float>(row) + key_head * size, size, 0.0F);
  }
}

void differentiate(ThreadPool& pool, const kernel::AttentionBackward& call, AttentionParts::Cut cut) {
  const View& key = call.forward.key;
  if (key.dtype == DType::f32) return differentiate_in_f32(pool, call, cut);
  // Many tasks add to one key's gradients, which are rounded only after the last.
  const int64_t stride = staged_stride(2 * key.cols);
  const View sums{body_scratch(key.rows * stride), DType::f32, key.rows, 2 * key.cols, stride};
  kernel::AttentionBackward wide = call;
  wide.key_gradient = sums.col_range({0, key.cols});
  wide.value_gradient = sums.col_range({key.cols, sums.cols});
  differentiate_in_f32(pool, wide, cut);
  run(pool, kernel::Copy{wide.key_gradient, call.key_gradient});
  run(pool, kernel::Copy{wide.value_gradient, call.value_gradient});
}

}  // namespace

void run(ThreadPool& pool, const kernel::AttentionBackward& call) {
  differentiate(pool, call, AttentionParts::Cut::none);
}

void run_invariantly(ThreadPool& pool, const kernel::AttentionBackward& call) {
  differentiate(pool, call, AttentionParts::Cut::by_document);
}

}  // namespace troupe::cpu
#endif
