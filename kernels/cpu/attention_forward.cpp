// Attention's forward pass: a running softmax over tiles of keys.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention_forward.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/attention_tiles-inl.hpp"
#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/invariant.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

struct PanelState {
  Panel panel;
  float* query_columns = nullptr;
  float* output_columns = nullptr;  // Not yet divided by `sum`.
  std::array<float, panel_width> largest;
  std::array<float, panel_width> sum;  // Of 2^(score - largest).
};

// `rows` is free space for one panel.
void start_panel(const kernel::Attention& call, HeadShape shape, PanelState& state, float* rows) {
  prefetch_queries(call.query, state.panel, shape);
  read_queries(call.query, state.panel, shape, rows);
  rows_to_columns(rows, state.panel, shape, shape.score_scale(), state.query_columns);
  std::fill_n(state.output_columns, shape.panel_floats(), 0.0F);
  // Finite, since a tile may hide all its keys from a query, and infinity minus itself is not a number.
  state.largest.fill(std::numeric_limits<float>::lowest());
  state.sum.fill(0);
  for (int64_t lane = 0; call.sinks.present() && lane < state.panel.size; ++lane) {
    const float sink = sink_of(call, state.panel.head[lane]) * std::numbers::log2e_v<float>;
    state.largest[lane] = std::max(state.largest[lane], sink);
    state.sum[lane] = std::exp2(sink - state.largest[lane]);
  }
}

Vector largest_score(const float* scores, int64_t keys, Vector so_far) {
  Vector even = so_far;
  Vector odd = load(scores + (keys - 1) * panel_width);
  for (int64_t key = 0; key + 1 < keys; key += 2) {
    even = hn::Max(even, load(scores + key * panel_width));
    odd = hn::Max(odd, load(scores + (key + 1) * panel_width));
  }
  return hn::Max(even, odd);
}

// Turns scores into weights, and rescales what was summed under an earlier maximum.
void advance_softmax(PanelState& state, int64_t keys, HeadShape shape, float* scores) {
  for (int64_t lane = 0; lane < state.panel.size; lane += lanes) {
    const Vector earlier = load(&state.largest[lane]);
    const Vector largest = largest_score(scores + lane, keys, earlier);
    Vector sum = zeros();
#pragma GCC unroll 4
    for (int64_t key = 0; key < keys; ++key) {
      float* score = scores + key * panel_width + lane;
      const Vector weight = exp2(hn::Sub(load(score), largest));
      store(weight, score);
      sum = hn::Add(sum, weight);
    }
    const Vector shrink = exp2(hn::Sub(earlier, largest));
    store(largest, &state.largest[lane]);
    store(hn::MulAdd(load(&state.sum[lane]), shrink, sum), &state.sum[lane]);
    float* output = state.output_columns + lane;
    for (int64_t i = 0; i < shape.size; ++i, output += panel_width)
      store(hn::Mul(load(output), shrink), output);
  }
}

// Those that stay get their boost in finish_panel.
void drop_weights(const Encounter& encounter, kernel::Dropout dropout, float* weights) {
  const int64_t keys = encounter.keys.size();
  for (int64_t lane = 0; lane < encounter.panel.size; lane += lanes) {
    States states = encounter.noise(lane);
    for (int64_t key = 0; key < keys; ++key, states = advanced(states, 1)) {
      float* weight = weights + key * panel_width + lane;
      store(hn::IfThenZeroElse(dropped(states, dropout), load(weight)), weight);
    }
  }
}

void finish_panel(const kernel::Attention& call, HeadShape shape, const PanelState& state, float* rows) {
  const Panel& panel = state.panel;
  prefetch_queries(call.output, panel, shape);
  const float boost = kernel::Dropout(call.pattern.noise.rate).boost;
  for (int64_t lane = 0; lane < panel.size; lane += lanes) {
    const Vector share = hn::Div(splat(boost), load(&state.sum[lane]));
    float* output = state.output_columns + lane;
    for (int64_t i = 0; i < shape.size; ++i, output += panel_width)
      store(hn::Mul(load(output), share), output);
  }
  columns_to_rows(state.output_columns, panel, shape, 1, rows);
  write_queries(rows, panel, shape, call.output);
  for (int64_t lane = 0; lane < panel.size; ++lane) {
    call.log_sum.row<float>(panel.token[lane])[panel.head[lane]] =
        static_cast<float>(state.largest[lane] * std::numbers::ln2 + std::log(state.sum[lane]));
  }
}

void attend(const kernel::Attention& call, const AttentionLayout& layout, const QueryBlock& block) {
  const HeadShape shape(call.pattern);
  const float rate = call.pattern.noise.rate;
  const int64_t panels = block.panels(panel_width);
  float* scores =
      thread_scratch(score_floats + 2 * shape.tile_floats() + (1 + 2 * panels) * shape.panel_floats());
  float* key_rows = scores + score_floats;
  float* value_rows = key_rows + shape.tile_floats();
  float* query_rows = value_rows + shape.tile_floats();

  std::array<PanelState, most_block_queries / panel_width> states;
  for (int64_t index = 0; index < panels; ++index) {
    PanelState& state = states[index];
    state.panel = layout.panel(block, index, panel_width);
    state.query_columns = query_rows + (1 + 2 * index) * shape.panel_floats();
    state.output_columns = state.query_columns + shape.panel_floats();
    start_panel(call, shape, state, query_rows);
  }
  const Range tiles = layout.tiles(block);
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    const Range keys = layout.keys_of_tile(tile);
    read_keys(call.key, keys, block.key_head, shape, key_rows);
    read_keys(call.value, keys, block.key_head, shape, value_rows);
    for (int64_t index = 0; index < panels; ++index) {
      PanelState& state = states[index];
      const Encounter encounter(state.panel, keys, shape);
      if (encounter.keys.empty()) continue;
      prefetch_next_tile(call, Partition{keys.size(), panels}[index].shifted(keys.begin), block.key_head,
                         shape);
      encounter.score(key_rows, state.query_columns, scores);
      encounter.cap(scores);
      encounter.mask(scores);
      advance_softmax(state, encounter.keys.size(), shape, scores);
      if (rate > 0) drop_weights(encounter, kernel::Dropout(rate), scores);
      encounter.sum_over_keys(value_rows, scores, state.output_columns);
    }
  }
  for (int64_t index = 0; index < panels; ++index) finish_panel(call, shape, states[index], query_rows);
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(attend);

namespace {

void attend_to_parts(ThreadPool& pool, const AttentionParts& parts) {
  for_each_task(pool, parts.tasks(), [&](int64_t task) {
    const AttentionParts::Part& part = parts.part_of(task);
    HWY_DYNAMIC_DISPATCH(attend)(part.call.forward, part.layout, part.layout.block(task - part.first_task));
  });
}

}  // namespace

void run(ThreadPool& pool, const kernel::Attention& call) {
  attend_to_parts(pool, {{call}, AttentionParts::Cut::none});
}

void run_invariantly(ThreadPool& pool, const kernel::Attention& call) {
  attend_to_parts(pool, {{call}, AttentionParts::Cut::by_document});
}

}  // namespace troupe::cpu
#endif
