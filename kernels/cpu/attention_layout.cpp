#include "kernels/cpu/attention_layout.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "kernels/cpu/delta_documents.hpp"
#include "kernels/random_bits.hpp"

namespace troupe::cpu {
namespace {

// As many panels as keep the backward pass's copies in a core's own cache, but fewer if tasks would be
// scarce.
int64_t choose_block_size(int64_t head_size, int64_t queries) {
  constexpr int64_t cached_columns = 256;
  constexpr int64_t enough_tasks = 16;
  const int64_t panels = std::min(cached_columns / head_size, queries / (widest_panel * enough_tasks));
  return widest_panel * std::clamp<int64_t>(panels, 2, most_block_queries / widest_panel);
}

kernel::AttentionBackward call_of_document(kernel::AttentionBackward call, Range tokens, int32_t* offsets) {
  kernel::Attention& forward = call.forward;
  forward.pattern.offsets = View::matrix(offsets, DType::i32, 2, 1);
  for (View* view : {&forward.pattern.noise.keys, &forward.query, &forward.key, &forward.value,
                     &forward.output, &forward.log_sum, &call.output_gradient, &call.query_gradient,
                     &call.key_gradient, &call.value_gradient, &call.scratch}) {
    if (view->present()) *view = view->row_range(tokens);
  }
  return call;
}

}  // namespace

AttentionLayout::AttentionLayout(const kernel::Attention& call)
    : call_(call),
      heads_(call.query.cols / call.pattern.head_size),
      key_heads_(call.key.cols / call.pattern.head_size),
      block_size_(choose_block_size(call.pattern.head_size, call.query.rows * heads_)),
      blocks_per_head_(ceil_div(call.query.rows * std::min(call.pattern.group_size, heads_), block_size_)) {
  // The offsets' values, which only a back end that can read them can check.
  TROUPE_ASSERT(offset(0) == 0 && offset(call.pattern.offsets.rows - 1) == call.query.rows);
}

Range AttentionLayout::query_heads(int64_t key_head) const {
  const kernel::AttentionPattern& pattern = call_.pattern;
  return Range{key_head, key_head + 1}
      .scaled(pattern.group_size)
      .shifted(-pattern.group_offset)
      .within({0, heads_});
}

QueryBlock AttentionLayout::block(int64_t task) const {
  const int64_t key_head = task % key_heads_;
  const int64_t index = blocks_per_head_ - 1 - task / key_heads_;
  const Range heads = query_heads(key_head);
  return {key_head, heads,
          Range{index, index + 1}.scaled(block_size_).within({0, call_.query.rows * heads.size()})};
}

Panel AttentionLayout::panel(const QueryBlock& block, int64_t index, int64_t width) const {
  const Range queries =
      Range{index, index + 1}.scaled(width).shifted(block.queries.begin).within(block.queries);
  const kernel::Noise& noise = call_.pattern.noise;
  Panel panel{.size = queries.size()};
  int64_t token = queries.begin / block.heads.size();
  int64_t head = block.heads.begin + queries.begin % block.heads.size();
  int64_t document = document_of(token);
  for (int64_t lane = 0; lane < panel.size; ++lane, ++head) {
    if (head == block.heads.end) {
      head = block.heads.begin;
      if (++token >= offset(document + 1)) document = document_of(token);
    }
    const Range keys = keys_seen(token, document);
    panel.token[lane] = static_cast<int32_t>(token);
    panel.head[lane] = static_cast<int32_t>(head);
    panel.first_key[lane] = static_cast<int32_t>(keys.begin);
    panel.end_key[lane] = static_cast<int32_t>(keys.end);
    if (noise.rate == 0) continue;
    const kernel::RandomBits bits =
        kernel::random_bits(*noise.keys.row<int32_t>(token), noise.site, call_.pattern.first_head + head);
    panel.noise[lane] = bits.from(-keys_of_document(document).begin).state;
  }
  panel.keys = {panel.first_key[0], panel.end_key[panel.size - 1]};
  panel.common_keys = {panel.first_key[panel.size - 1], panel.end_key[0]};
  return panel;
}

Range AttentionLayout::tiles(const QueryBlock& block) const {
  if (block.queries.empty()) return {};
  const int64_t first = block.queries.begin / block.heads.size();
  const int64_t last = (block.queries.end - 1) / block.heads.size();
  return {keys_seen(first, document_of(first)).begin / tile_height,
          ceil_div(keys_seen(last, document_of(last)).end, tile_height)};
}

Range AttentionLayout::keys_of_tile(int64_t tile) const {
  return Range{tile, tile + 1}.scaled(tile_height).within({0, call_.key.rows});
}

// The last document that starts at or before the token, which passes over empty ones.
int64_t AttentionLayout::document_of(int64_t token) const {
  Range candidates{0, call_.pattern.offsets.rows - 1};
  while (candidates.size() > 1) {
    const int64_t middle = candidates.begin + candidates.size() / 2;
    (offset(middle) <= token ? candidates.begin : candidates.end) = middle;
  }
  return candidates.begin;
}

Range AttentionLayout::keys_of_document(int64_t document) const {
  return {offset(document), offset(document + 1)};
}

Range AttentionLayout::keys_seen(int64_t token, int64_t document) const {
  Range keys = keys_of_document(document);
  if (call_.pattern.causal) keys.end = token + 1;
  const int64_t window = std::min(call_.pattern.window, call_.key.rows);
  return window > 0 ? Range{token + 1 - window, token + window}.within(keys) : keys;
}

AttentionParts::Part::Part(const kernel::AttentionBackward& whole, Cut cut, Range tokens, int64_t first)
    : offsets{0, static_cast<int32_t>(tokens.size())},
      call(cut == Cut::none ? whole : call_of_document(whole, tokens, offsets.data())),
      layout(call.forward),
      first_task(first) {}

AttentionParts::AttentionParts(const kernel::AttentionBackward& call, Cut cut) {
  const Range all{0, call.forward.query.rows};
  for (const Range tokens :
       cut == Cut::none ? std::vector{all} : documents_of(call.forward.pattern.offsets, all.end))
    parts_.emplace_back(call, cut, tokens, parts_.empty() ? 0 : tasks());
}

const AttentionParts::Part& AttentionParts::part_of(int64_t task) const {
  return *std::prev(
      std::upper_bound(parts_.begin(), parts_.end(), task,
                       [](int64_t wanted, const Part& part) { return wanted < part.first_task; }));
}

float sink_of(const kernel::Attention& call, int64_t head) {
  float sink = 0;
  convert(call.sinks.at(head), call.sinks.dtype, &sink, DType::f32, 1);
  return sink;
}

}  // namespace troupe::cpu
