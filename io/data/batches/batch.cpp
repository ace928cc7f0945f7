#include "io/data/batches/batch.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "core/error.hpp"
#include "io/checksum.hpp"

namespace troupe {
namespace {

constexpr int64_t header_elements = sizeof(BatchHeader) / sizeof(int32_t);

void number_tokens(const RowRules& rules, std::span<const int32_t> ids, std::span<int32_t> positions) {
  if (!rules.positions_skip_padding) return std::iota(positions.begin(), positions.end(), 0);
  const auto padding = static_cast<int32_t>(rules.padding_id.value());
  int32_t latest = padding;
  for (size_t i = 0; i < ids.size(); ++i) positions[i] = ids[i] == padding ? padding : ++latest;
}

void seal(View block, BatchHeader header) {
  std::memcpy(block.data, &header, sizeof header);
  header.checksum = BatchLayout::checksum_of(block);
  std::memcpy(block.data, &header, sizeof header);
}

// Appends given documents to a batch.
class DocumentWriter {
 public:
  DocumentWriter(const BatchViews& batch, const RowRules& rules, const GivenBatches& given)
      : batch_(batch), rules_(rules), given_(given) {
    end_document();
  }

  void add(const Document& document) {
    const int64_t length = std::ssize(document.ids);
    const int64_t shared =
        given_.shares_prompts && document.repeats_prompt && documents_ > 0 ? document.prompt : 0;
    TROUPE_ASSERT(document.prompt <= document.targets.begin && document.targets.end <= length);
    positions_.resize(length);
    number_tokens(rules_, document.ids, positions_);
    for (int64_t i = 0; i < shared; ++i)
      at(batch_.originals, unshared_ + i) = at(batch_.originals, at(batch_.offsets, documents_ - 1) + i);
    for (int64_t i = shared; i < length; ++i) add_token(document, i);
    if (given_.samples) {
      add_cache_place(document);
    } else {
      TROUPE_ASSERT(std::ssize(document.facts) == rules_.facts &&
                    std::ssize(document.values) == rules_.values * document.targets.size());
      std::ranges::copy(document.facts, batch_.facts.row<float>(documents_));
      std::ranges::copy(document.values, batch_.values.row<float>(targets_ - document.targets.size()));
    }
    unshared_ += length;
    ++documents_;
    end_document();
  }

 private:
  static int32_t& at(View column, int64_t row) { return *column.row<int32_t>(row); }
  static void set(View column, int64_t row, int64_t value) { at(column, row) = static_cast<int32_t>(value); }

  void end_document() const {
    set(batch_.offsets, documents_, unshared_);
    set(batch_.target_offsets, documents_, targets_);
  }

  void add_token(const Document& document, int64_t index) {
    const int64_t position = document.first_position + index;
    set(batch_.ids, tokens_, document.ids[index]);
    set(batch_.positions, tokens_, document.first_position + positions_[index]);
    set(batch_.types, tokens_, 0);
    set(batch_.keys, tokens_,
        (index < document.prompt ? document.prompt_key : document.key)[position].bits());
    if (given_.shares_prompts) {
      set(batch_.originals, unshared_ + index, tokens_);
      set(batch_.copies, tokens_, unshared_ + index);
    }
    if (given_.samples) {
      constexpr int64_t size = SamplerSize::page_size;
      const int64_t place = document.cache.first + position;
      set(batch_.places, tokens_, document.cache.pages.at(place / size) * size + place % size);
    }
    if (document.targets.contains(index)) {
      set(batch_.target_tokens, targets_, tokens_);
      set(batch_.target_keys, targets_, at(batch_.keys, tokens_));
      set(batch_.target_documents, targets_, documents_);
      const int32_t next = index + 1 < std::ssize(document.ids) ? document.ids[index + 1] : 0;
      set(batch_.labels, targets_++, document.labels.empty() ? next : document.labels[index]);
    }
    ++tokens_;
  }

  void add_cache_place(const Document& document) const {
    const CachePlace& cache = document.cache;
    std::ranges::copy(std::array{cache.from_slot, cache.to_slot}, &at(batch_.slots, documents_));
    if (document.targets.empty()) return;
    TROUPE_ASSERT(std::ssize(cache.pages) <= rules_.pages);
    const auto end = static_cast<int32_t>(cache.first + document.first_position + 1);
    std::ranges::copy(std::array{cache.first, end}, &at(batch_.spans, targets_ - 1));
    std::ranges::copy(cache.pages, &at(batch_.pages, targets_ - 1));
  }

  const BatchViews batch_;
  const RowRules& rules_;
  const GivenBatches& given_;
  std::vector<int32_t> positions_;
  int64_t documents_ = 0;
  int64_t tokens_ = 0;
  int64_t unshared_ = 0;
  int64_t targets_ = 0;
};

}  // namespace

int32_t scored_position(const RowRules& rules, std::span<const int32_t> ids) {
  if (!rules.scores_last_token) return 0;
  auto last = static_cast<int32_t>(ids.size() - 1);
  while (last > 0 && ids[last] == rules.padding_id) --last;
  return last;
}

int64_t BatchLayout::elements() const { return lay_out({}, capacity_).second; }

BatchViews BatchLayout::views(View block, BatchShape shape) const {
  TROUPE_ASSERT(shape.tokens <= capacity_.tokens && shape.documents <= capacity_.documents &&
                shape.targets <= capacity_.targets && shape.unshared <= capacity_.unshared &&
                shape.decoded <= capacity_.decoded);
  return lay_out(block, shape).first;
}

std::pair<BatchViews, int64_t> BatchLayout::lay_out(View block, BatchShape shape) const {
  Range taken{0, header_elements};
  const auto next = [&](int64_t rows, int64_t cols = 1, DType dtype = DType::i32) {
    taken = {taken.end, taken.end + rows * cols};
    return View::matrix(block.present() ? block.at(taken.begin) : nullptr, dtype, rows, cols);
  };
  BatchViews batch{next(shape.tokens),
                   next(shape.tokens),
                   next(shape.documents + 1),
                   next(shape.targets),
                   next(shape.targets),
                   next(shape.tokens),
                   next(shape.tokens),
                   next(shape.targets),
                   next(shape.targets, std::ssize(columns_), DType::f32),
                   next(shape.targets, rules_.values, DType::f32)};
  if (rules_.is_given) {
    batch.target_offsets = next(shape.documents + 1);
    batch.target_documents = next(shape.targets);
    batch.facts = next(shape.documents, rules_.facts, DType::f32);
    batch.originals = next(shape.unshared);
    batch.copies = next(shape.unshared > 0 ? shape.tokens : 0);
  }
  if (rules_.pages > 0) {
    batch.places = next(shape.tokens);
    batch.slots = next(shape.documents, 2);
    batch.spans = next(shape.decoded, 2);
    batch.pages = next(shape.decoded, rules_.pages);
  }
  return {batch, taken.end};
}

void BatchLayout::fill(View block, BatchHeader header, const GivenBatches& given, int64_t turn) const {
  TROUPE_ASSERT(rules_.is_given && columns_.empty());
  header.shape = given.shape_of(turn);
  header.first_document = given.documents_before(turn);
  DocumentWriter writer(views(block, header.shape), rules_, given);
  for (const Document& document : given.turns[turn]) writer.add(document);
  seal(block, header);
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
  seal(block, header);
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
