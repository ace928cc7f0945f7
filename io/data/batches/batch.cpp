#include "io/data/batches/batch.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/error.hpp"
#include "io/checksum.hpp"

namespace troupe {
namespace {

constexpr int64_t header_elements = sizeof(BatchHeader) / sizeof(int32_t);

int32_t scored_position(const RowRules& rules, std::span<const int32_t> ids) {
  if (!rules.scores_last_token) return 0;
  auto last = static_cast<int32_t>(ids.size() - 1);
  while (last > 0 && ids[last] == rules.padding_id) --last;
  return last;
}

void number_tokens(const RowRules& rules, std::span<const int32_t> ids, std::span<int32_t> positions) {
  if (!rules.positions_skip_padding) return std::iota(positions.begin(), positions.end(), 0);
  const auto padding = static_cast<int32_t>(rules.padding_id.value());
  int32_t latest = padding;
  for (size_t i = 0; i < ids.size(); ++i) positions[i] = ids[i] == padding ? padding : ++latest;
}

}  // namespace

int64_t BatchLayout::elements() const {
  return header_elements + 4 * capacity_.tokens + capacity_.documents + 1 +
         (3 + std::ssize(columns_) + rules_.values) * capacity_.targets;
}

BatchViews BatchLayout::views(View block, BatchShape shape) const {
  TROUPE_ASSERT(shape.tokens <= capacity_.tokens && shape.documents <= capacity_.documents &&
                shape.targets <= capacity_.targets);
  Range taken{0, header_elements};
  const auto next = [&](int64_t rows, int64_t cols = 1, DType dtype = DType::i32) {
    taken = {taken.end, taken.end + rows * cols};
    return View::matrix(block.at(taken.begin), dtype, rows, cols);
  };
  return {next(shape.tokens),
          next(shape.tokens),
          next(shape.documents + 1),
          next(shape.targets),
          next(shape.targets),
          next(shape.tokens),
          next(shape.tokens),
          next(shape.targets),
          next(shape.targets, std::ssize(columns_), DType::f32),
          next(shape.targets, rules_.values, DType::f32)};
}

void BatchLayout::fill(View block, BatchHeader header, const TokenStore& store, std::span<const int64_t> rows,
                       RandomKey step_key) const {
  header.shape = shape_of(store, rows);
  const BatchViews batch = views(block, header.shape);
  auto* offset = batch.offsets.as<int32_t>();
  int64_t target = 0;
  int32_t first = 0;
  for (const int64_t row : rows) {
    const int32_t length = store.size(row).tokens;
    const auto part = [&](View column) { return std::span(column.as<int32_t>() + first, length); };
    const auto key_at = [row_key = step_key[row]](int32_t position) {
      return static_cast<int32_t>(row_key[position].bits());
    };
    const auto add_target = [&](int32_t position, int32_t label) {
      batch.target_tokens.as<int32_t>()[target] = first + position;
      batch.target_keys.as<int32_t>()[target] = key_at(position);
      for (size_t column = 0; column < columns_.size(); ++column)
        batch.columns.row<float>(target)[column] = columns_[column](row, part(batch.ids), position);
      batch.labels.as<int32_t>()[target++] = label;
    };
    const std::span<int32_t> types = part(batch.types);
    if (store.classifies()) {
      const int32_t label = store.read_classified(row, part(batch.ids), types);
      if (rules_.values > 0)
        store.read_values(row, std::span(batch.values.row<float>(target), rules_.values));
      add_target(scored_position(rules_, part(batch.ids)), label);
    } else {
      // The types' place holds the row's labels until the targets have been picked from them.
      store.read(row, part(batch.ids), types);
      for (int32_t i = 1; i < length; ++i) {
        if (types[i] != ignored_label) add_target(i - 1, types[i]);
      }
      std::ranges::fill(types, 0);
    }
    number_tokens(rules_, part(batch.ids), part(batch.positions));
    for (int32_t i = 0; i < length; ++i) part(batch.keys)[i] = key_at(i);
    *offset++ = first;
    first += length;
  }
  *offset = first;
  TROUPE_ASSERT(target == header.shape.targets);

  std::memcpy(block.data, &header, sizeof header);
  header.checksum = checksum_of(block);
  std::memcpy(block.data, &header, sizeof header);
}

Range BatchLayout::targets_among(View block, Range tokens) const {
  const View all = views(block, header_of(block).shape).target_tokens;
  const std::span targets(all.as<const int32_t>(), all.size());
  const auto first_from = [&](int64_t token) {
    return std::ranges::lower_bound(targets, token) - targets.begin();
  };
  return {first_from(tokens.begin), first_from(tokens.end)};
}

BatchHeader BatchLayout::header_of(View block) {
  BatchHeader header;
  std::memcpy(&header, block.data, sizeof header);
  return header;
}

uint64_t BatchLayout::checksum_of(View block) {
  return troupe::checksum_of(std::span(block.as<const std::byte>(), block.bytes()).subspan(sizeof(uint64_t)));
}

BatchShape shape_of(const TokenStore& store, std::span<const int64_t> rows) {
  BatchShape shape{.documents = std::ssize(rows)};
  for (const int64_t row : rows) {
    shape.tokens += store.size(row).tokens;
    shape.targets += store.size(row).targets;
    shape.longest = std::max<int64_t>(shape.longest, store.size(row).tokens);
  }
  return shape;
}

}  // namespace troupe
