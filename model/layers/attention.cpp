#include "model/layers/attention.hpp"

#include "core/error.hpp"
#include "model/layers/dropout.hpp"
#include "model/layers/head_split.hpp"
#include "model/layers/shared_prompts.hpp"

namespace troupe {
namespace {

Task rope(Value heads, int64_t head_size, Value angles, bool inverse) {
  return launch({writes(heads), reads(angles)}, [=](const Pass&, View x, View table) {
    return kernel::Rope{x, table, head_size, inverse};
  });
}

// Of a vector with an element for each of the model's heads, those that a call attends with.
View own_heads_of(View all, const kernel::AttentionPattern& pattern, View query) {
  const Range heads{0, query.cols / pattern.head_size};
  return all.present() ? all.col_range(heads.shifted(pattern.first_head)) : View{};
}

kernel::Attention attention_call(const Pass& pass, kernel::AttentionPattern pattern, const NoiseSite& noise,
                                 View query, View key, View value, View output, View log_sum, View sinks) {
  const BatchShape& shape = pass.shape;
  const Range whole{0, query.rows - shape.decoded};
  pattern.offsets = pass.batch.offsets.row_range({0, shape.documents - shape.decoded + 1});
  pattern.longest = std::min(shape.longest, whole.size());
  pattern.noise = noise.in(pass);
  return {pattern,
          query.row_range(whole),
          key.row_range(whole),
          value.row_range(whole),
          output.row_range(whole),
          log_sum.row_range(whole),
          own_heads_of(sinks, pattern, query)};
}

// Adds all tokens to the layer's cache, from which the decoded ones then get their output.
void attend_from_cache(Graph& graph, Value query, Value key, Value value, Value output,
                       const kernel::AttentionPattern& pattern, std::optional<Weight> sinks) {
  static_assert(SamplerSize::page_size == kernel::cache_page_size);
  const int64_t places = graph.options().sampler.pages * kernel::cache_page_size;
  const Value keys = graph.spanning_passes(places, key.width());
  const Value values = graph.spanning_passes(places, value.width());
  graph.emit(launch({reads(key), reads(value), writes(keys), writes(values)},
                    [=](const Pass& pass, View k, View v, View all_k, View all_v) {
                      return kernel::FillCache{k, v, pass.batch.places, pattern.head_size, {all_k, all_v}};
                    }));
  graph.emit(
      launch({reads(query), reads(keys), reads(values), writes(output), reads(sinks)},
             [=](const Pass& pass, View q, View k, View v, View y, View s) {
               const Range last{q.rows - pass.shape.decoded, q.rows};
               kernel::CachedAttention call{
                   pattern,           q.row_range(last),          {k, v}, pass.batch.pages, pass.batch.spans,
                   y.row_range(last), own_heads_of(s, pattern, q)};
               call.pattern.longest = pass.shape.longest;
               return call;
             }));
}

// On all tokens.
Value attend_here(Graph& graph, Value query, Value key, Value value, const kernel::AttentionPattern& pattern,
                  const NoiseSite& noise, std::optional<Weight> sinks) {
  for (Value* input : {&query, &key, &value}) *input = copy_prompts(graph, *input);
  const Value output = graph.like(query);
  const Value log_sum = graph.like(query, query.width() / pattern.head_size, DType::f32);
  graph.emit(launch({reads(query), reads(key), reads(value), writes(output), writes(log_sum), reads(sinks)},
                    [=](const Pass& pass, View q, View k, View v, View y, View sums, View s) {
                      return attention_call(pass, pattern, noise, q, k, v, y, sums, s);
                    }));
  if (graph.sampling()) attend_from_cache(graph, query, key, value, output, pattern, sinks);
  graph.on_backward([=, &graph] {
    graph.emit(launch({reads(query), reads(key), reads(value), reads(output), reads(log_sum), reads(sinks),
                       reads(graph.gradient(output)), writes(graph.new_contribution(query)),
                       writes(graph.new_contribution(key)), writes(graph.new_contribution(value)),
                       writes(graph.like(log_sum)), sinks ? adds_to(*sinks) : Operand{}},
                      [=](const Pass& pass, View q, View k, View v, View y, View sums, View s, View dy,
                          View dq, View dk, View dv, View scratch, View ds) {
                        return kernel::AttentionBackward{
                            attention_call(pass, pattern, noise, q, k, v, y, sums, s),
                            dy,
                            dq,
                            dk,
                            dv,
                            scratch,
                            own_heads_of(ds, pattern, q)};
                      }));
  });
  return drop_prompt_copies(graph, output);
}

Value attend_across_ranks(Graph& graph, Value query, Value key, Value value, kernel::AttentionPattern pattern,
                          const NoiseSite& noise, std::optional<Weight> sinks) {
  const Partition split{query.width() / pattern.head_size, graph.sequence().size};
  std::vector<Range> query_columns;
  std::vector<Range> key_columns;
  for (int64_t rank = 0; rank < split.parts; ++rank) {
    query_columns.push_back(split[rank].scaled(pattern.head_size));
    key_columns.push_back(
        Range{split[rank].begin / pattern.group_size, ceil_div(split[rank].end, pattern.group_size)}.scaled(
            pattern.head_size));
  }
  const std::vector<Value> own =
      scatter_heads(graph, {{query, query_columns}, {key, key_columns}, {value, key_columns}});

  // Part of one group is a whole smaller one, which cuDNN can take.
  const Range own_heads = split[graph.sequence().index];
  pattern.first_head += own_heads.begin;
  if (own[1].width() == pattern.head_size) {
    pattern.group_size = own_heads.size();
  } else {
    pattern.group_offset = own_heads.begin % pattern.group_size;
  }
  return gather_heads(graph, attend_here(graph, own[0], own[1], own[2], pattern, noise, sinks),
                      query_columns);
}

}  // namespace

HeadFeatures split_heads(const Graph& graph, const Heads& heads) {
  require_one_each(graph, heads.key_value, "key/value heads");
  const Range groups = graph.tensor().share_of(heads.key_value);
  const int64_t fewest = heads.key_value / graph.tensor().size * (heads.query / heads.key_value);
  if (graph.sequence().size > fewest) {
    throw InputError("sequence_parallel_size {} exceeds the {} attention heads {}; use {} or fewer",
                     graph.sequence().size, fewest,
                     graph.tensor().size == 1
                         ? "of the model"
                         : fmt::format("that tensor_parallel_size {} leaves to a rank", graph.tensor().size),
                     fewest);
  }
  return {{heads.query * heads.size, groups.scaled(heads.query / heads.key_value * heads.size), heads.size},
          {heads.key_value * heads.size, groups.scaled(heads.size), heads.size}};
}

Value rope_angles(Graph& graph, const RopeFrequencies& frequencies) {
  const Value constant = graph.constant(frequencies.values);
  std::optional<Value> long_constant;
  if (!frequencies.long_values.empty()) {
    long_constant = graph.constant(frequencies.long_values);
    graph.set_rope_switch(frequencies.longest_short_row);
  }
  const Value angles = graph.per_token(2 * constant.width(), Placement::replicated, DType::f32);
  graph.emit(
      launch({reads(constant), reads(long_constant), writes(angles)},
             [scale = frequencies.scale, limit = frequencies.longest_short_row, sequence = graph.sequence()](
                 const Pass& pass, View values, View long_values, View table) {
               const bool is_long = long_values.present() && pass.round_totals.longest > limit;
               return kernel::RopeAngles{pass.batch.positions.row_range(sequence.share_of(pass.shape.tokens)),
                                         is_long ? long_values : values, scale, table};
             }));
  return angles;
}

void rotate(Graph& graph, Value heads, int64_t head_size, Value angles) {
  graph.change_in_place(heads);
  graph.emit(rope(heads, head_size, angles, false));
  graph.on_backward(
      [=, &graph] { graph.emit(rope(graph.writable_gradient(heads), head_size, angles, true)); });
}

AttentionInputs split_projection(Value projected, const HeadFeatures& features) {
  const int64_t key_start = features.query.own.size();
  const int64_t value_start = key_start + features.key_value.own.size();
  return {projected.columns({0, key_start}), projected.columns({key_start, value_start}),
          projected.columns({value_start, projected.width()})};
}

Value attend(Graph& graph, AttentionInputs inputs, const Heads& heads, const AttentionStyle& style,
             std::optional<Weight> sinks) {
  auto& [query, key, value] = inputs;
  TROUPE_ASSERT(query.placement == Placement::split_columns);
  if (graph.sampling() && !style.causal)
    throw InputError(
        "the model's attention is not causal (is_causal), so it cannot continue a text token by token");
  graph.needs().is_causal &= style.causal;
  const kernel::AttentionPattern pattern{.head_size = heads.size,
                                         .group_size = heads.query / heads.key_value,
                                         .causal = style.causal,
                                         .window = style.window,
                                         .first_head = split_heads(graph, heads).query.own.begin / heads.size,
                                         .scale = static_cast<float>(style.scale),
                                         .cap = static_cast<float>(style.cap)};
  const NoiseSite noise(graph, style.dropout, Rows::all_tokens);
  graph.needs().drops_attention |= style.dropout > 0;
  if (graph.sequence().size > 1) return attend_across_ranks(graph, query, key, value, pattern, noise, sinks);
  return attend_here(graph, query, key, value, pattern, noise, sinks);
}

}  // namespace troupe
