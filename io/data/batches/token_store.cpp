#include "io/data/batches/token_store.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "core/error.hpp"
#include "io/checksum.hpp"

namespace troupe {
namespace {

// The file holds each row's ids and then its labels (or its token types, and its class or its values)
// and its note, then every row's RowSize, then this.
struct Footer {
  int64_t rows = 0;
  uint64_t fingerprint = 0;
  int64_t label_words = 0;  // Of a classifier's row: one for its class, or one for each value.
  uint64_t mark = 0;
};

constexpr uint64_t store_mark = 0x31'53'4E'45'4B'4F'54'00;

// The file of a growing store has this first, and a RowHeading before each row.
struct Heading {
  uint64_t mark = 0;
  int64_t label_words = 0;
};

struct RowHeading {
  int64_t row = 0;
  RowSize size;
};

// No id is negative, so no complete store begins like this.
constexpr uint64_t growing_mark = 0xFFFF'FFFE'FFFF'FFFD;

constexpr int64_t id_bytes = sizeof(int32_t);
constexpr int64_t size_bytes = sizeof(RowSize);
constexpr int64_t footer_bytes = sizeof(Footer);
constexpr size_t buffered_values = 1 << 16;

std::vector<int32_t> label_words_of(int32_t label, std::span<const float> values) {
  if (values.empty()) return {label};
  std::vector<int32_t> words(values.size());
  std::ranges::transform(values, words.begin(), [](float value) { return std::bit_cast<int32_t>(value); });
  return words;
}

}  // namespace

int32_t count_targets(std::span<const int32_t> labels) {
  if (labels.empty()) return 0;
  return static_cast<int32_t>(
      std::count_if(labels.begin() + 1, labels.end(), [](int32_t label) { return label != ignored_label; }));
}

TokenStore::TokenStore(File file) : file_(std::move(file)) {
  Heading heading;
  if (file_.size() >= int64_t{sizeof heading}) file_.read(0, &heading, sizeof heading);
  grows_ = heading.mark == growing_mark;
  if (!grows_) {
    read_index();
    return;
  }
  label_words_ = heading.label_words;
}

int64_t TokenStore::bytes_of(RowSize row) const {
  return id_bytes * (2 * int64_t{row.tokens} + label_words_ + ceil_div(row.note_bytes, id_bytes));
}

int64_t TokenStore::label_offset(int64_t row) const {
  return offsets_[row - first_row_] + 2 * id_bytes * size(row).tokens;
}

void TokenStore::catch_up(int64_t end) {
  TROUPE_ASSERT(grows_);
  while (rows() < end) {
    const int64_t offset =
        sizes_.empty() ? int64_t{sizeof(Heading)} : offsets_.back() + bytes_of(sizes_.back());
    RowHeading heading;
    file_.read(offset, &heading, sizeof heading);
    if (sizes_.empty()) first_row_ = heading.row;
    TROUPE_ASSERT(heading.row == rows());
    sizes_.push_back(heading.size);
    offsets_.push_back(offset + int64_t{sizeof heading});
  }
}

void TokenStore::read_index() {
  const auto require = [&](bool sound) {
    if (!sound) throw RunError("{} is not a complete token store", file_.path().string());
  };
  const int64_t footer_offset = file_.size() - footer_bytes;
  require(footer_offset >= 0);
  Footer footer;
  file_.read(footer_offset, &footer, footer_bytes);
  require(footer.mark == store_mark && footer.rows >= 0 && footer.rows <= footer_offset / size_bytes);

  fingerprint_ = footer.fingerprint;
  label_words_ = footer.label_words;
  require(label_words_ >= 0 && label_words_ <= footer_offset);
  const int64_t index_offset = footer_offset - footer.rows * size_bytes;
  sizes_.resize(footer.rows);
  file_.read(index_offset, sizes_.data(), footer.rows * size_bytes);
  offsets_.reserve(footer.rows);
  int64_t offset = 0;
  for (const RowSize& row : sizes_) {
    offsets_.push_back(offset);
    offset += bytes_of(row);
    require(row.tokens >= 0 && row.note_bytes >= 0 && offset <= index_offset);
  }
  require(offset == index_offset);
}

int64_t TokenStore::add_piece(int64_t row, Range tokens) {
  TROUPE_ASSERT(!grows_ && !classifies() && row < rows() && !tokens.empty() &&
                tokens.end <= size(row).tokens);
  if (tokens.size() == size(row).tokens) return row;
  std::vector<int32_t> labels(tokens.size());
  file_.read(offsets_[row] + (size(row).tokens + tokens.begin) * id_bytes, labels.data(),
             tokens.size() * id_bytes);
  pieces_.push_back({row, tokens.begin, {static_cast<int32_t>(tokens.size()), count_targets(labels)}});
  return rows() + std::ssize(pieces_) - 1;
}

void TokenStore::read(int64_t row, std::span<int32_t> ids, std::span<int32_t> labels) const {
  TROUPE_ASSERT(row >= first_row_ && row < rows() + std::ssize(pieces_));
  const int64_t whole = whole_row_of(row);
  const int64_t tokens = size(row).tokens;
  const int64_t offset =
      offsets_[whole - first_row_] + (row == whole ? 0 : pieces_[row - rows()].first_token * id_bytes);
  TROUPE_ASSERT(std::ssize(ids) >= tokens && std::ssize(labels) >= tokens);
  file_.read(offset, ids.data(), tokens * id_bytes);
  file_.read(offset + size(whole).tokens * id_bytes, labels.data(), tokens * id_bytes);
}

int32_t TokenStore::read_classified(int64_t row, std::span<int32_t> ids,
                                    std::span<int32_t> token_types) const {
  TROUPE_ASSERT(classifies());
  read(row, ids, token_types);
  int32_t label = 0;
  file_.read(label_offset(row), &label, id_bytes);
  return label;
}

void TokenStore::read_values(int64_t row, std::span<float> values) const {
  TROUPE_ASSERT(row >= first_row_ && row < rows() && std::ssize(values) == label_words_);
  file_.read(label_offset(row), values.data(), label_words_ * id_bytes);
}

std::string TokenStore::read_note(int64_t row) const {
  std::string note(size(row).note_bytes, '\0');
  file_.read(label_offset(row), note.data(), std::ssize(note));
  return note;
}

void TokenStoreWriter::add(std::span<const int32_t> ids, std::span<const int32_t> labels,
                           std::string_view note) {
  TROUPE_ASSERT(ids.size() == labels.size() && std::ssize(ids) <= std::numeric_limits<int32_t>::max());
  TROUPE_ASSERT(label_words_ == 0);
  sizes_.push_back(
      {static_cast<int32_t>(ids.size()), count_targets(labels), static_cast<int32_t>(note.size())});
  append(ids);
  append(labels);
  if (note.empty()) return;
  std::vector<int32_t> words(ceil_div(std::ssize(note), id_bytes));
  std::memcpy(words.data(), note.data(), note.size());
  append(words);
}

void TokenStoreWriter::add_classified(std::span<const int32_t> ids, std::span<const int32_t> token_types,
                                      int32_t label, std::span<const float> values) {
  const std::vector<int32_t> words = label_words_of(label, values);
  TROUPE_ASSERT(!ids.empty() && ids.size() == token_types.size() &&
                (label_words_ == std::ssize(words) || sizes_.empty()));
  label_words_ = std::ssize(words);
  sizes_.push_back({static_cast<int32_t>(ids.size()), 1});
  append(ids);
  append(token_types);
  append(words);
}

void TokenStoreWriter::append(std::span<const int32_t> values) {
  fingerprint_ = checksum_of(std::as_bytes(values), fingerprint_);
  buffer_.insert(buffer_.end(), values.begin(), values.end());
  if (buffer_.size() >= buffered_values) flush();
}

void TokenStoreWriter::flush() {
  file_.write(written_, buffer_.data(), std::ssize(buffer_) * id_bytes);
  written_ += std::ssize(buffer_) * id_bytes;
  buffer_.clear();
}

TokenStore TokenStoreWriter::finish() && {
  flush();
  const Footer footer{rows(), fingerprint_, label_words_, store_mark};
  file_.write(written_, sizes_.data(), rows() * size_bytes);
  file_.write(written_ + rows() * size_bytes, &footer, footer_bytes);
  sizes_ = std::vector<RowSize>();  // Frees the index before the store reads its own copy.
  return TokenStore(std::move(file_));
}

GrowingStore::GrowingStore(const std::filesystem::path& scratch_folder, bool classifies, int64_t values)
    : file_(File::unnamed(scratch_folder)), written_(sizeof(Heading)) {
  const Heading heading{growing_mark, classifies ? std::max<int64_t>(values, 1) : 0};
  file_.write(0, &heading, sizeof heading);
}

TokenStore GrowingStore::reader() const {
  return TokenStore(File::duplicate(file_.descriptor(), file_.path()));
}

void GrowingStore::add(int64_t row, std::span<const int32_t> ids, std::span<const int32_t> labels,
                       std::optional<int32_t> class_id, std::span<const float> values) {
  TROUPE_ASSERT(ids.size() == labels.size());
  const RowHeading heading{row, {static_cast<int32_t>(ids.size()), class_id ? 1 : count_targets(labels)}};
  int64_t end = written_;
  const auto append = [&](const void* data, size_t bytes) {
    file_.write(end, data, static_cast<int64_t>(bytes));
    end += static_cast<int64_t>(bytes);
  };
  append(&heading, sizeof heading);
  append(ids.data(), ids.size_bytes());
  append(labels.data(), labels.size_bytes());
  if (class_id) {
    const std::vector<int32_t> words = label_words_of(*class_id, values);
    append(words.data(), std::span(words).size_bytes());
  }
  written_ = end;
}

}  // namespace troupe
