#include "io/data/token_store.hpp"

#include <algorithm>
#include <limits>

#include "core/error.hpp"
#include "io/checksum.hpp"

namespace troupe {
namespace {

// The file holds each row's ids and then its labels (or its token types and its class), then every row's
// RowSize, then this.
struct Footer {
  int64_t rows = 0;
  uint64_t fingerprint = 0;
  int64_t classifies = 0;
  uint64_t mark = 0;
};

constexpr uint64_t store_mark = 0x31'53'4E'45'4B'4F'54'00;
constexpr int64_t id_bytes = sizeof(int32_t);
constexpr int64_t size_bytes = sizeof(RowSize);
constexpr int64_t footer_bytes = sizeof(Footer);
constexpr size_t buffered_values = 1 << 16;

}  // namespace

int32_t count_targets(std::span<const int32_t> labels) {
  if (labels.empty()) return 0;
  return static_cast<int32_t>(
      std::count_if(labels.begin() + 1, labels.end(), [](int32_t label) { return label != ignored_label; }));
}

TokenStore::TokenStore(File file) : file_(std::move(file)) {
  const auto require = [&](bool sound) {
    if (!sound) throw RunError("{} is not a complete token store", file_.path().string());
  };
  const int64_t footer_offset = file_.size() - footer_bytes;
  require(footer_offset >= 0);
  Footer footer;
  file_.read(footer_offset, &footer, footer_bytes);
  require(footer.mark == store_mark && footer.rows >= 0 && footer.rows <= footer_offset / size_bytes);

  fingerprint_ = footer.fingerprint;
  classifies_ = footer.classifies != 0;
  const int64_t index_offset = footer_offset - footer.rows * size_bytes;
  sizes_.resize(footer.rows);
  file_.read(index_offset, sizes_.data(), footer.rows * size_bytes);
  offsets_.reserve(footer.rows);
  int64_t offset = 0;
  for (const RowSize& row : sizes_) {
    offsets_.push_back(offset);
    offset += id_bytes * (2 * int64_t{row.tokens} + (classifies_ ? 1 : 0));
    require(row.tokens >= 0 && offset <= index_offset);
  }
  require(offset == index_offset);
}

void TokenStore::read(int64_t row, std::span<int32_t> ids, std::span<int32_t> labels) const {
  TROUPE_ASSERT(row >= 0 && row < rows());
  const int64_t tokens = sizes_[row].tokens;
  TROUPE_ASSERT(std::ssize(ids) >= tokens && std::ssize(labels) >= tokens);
  file_.read(offsets_[row], ids.data(), tokens * id_bytes);
  file_.read(offsets_[row] + tokens * id_bytes, labels.data(), tokens * id_bytes);
}

int32_t TokenStore::read_classified(int64_t row, std::span<int32_t> ids,
                                    std::span<int32_t> token_types) const {
  TROUPE_ASSERT(classifies_);
  read(row, ids, token_types);
  int32_t label = 0;
  file_.read(offsets_[row] + 2 * id_bytes * sizes_[row].tokens, &label, id_bytes);
  return label;
}

TokenStoreWriter::TokenStoreWriter(const std::filesystem::path& scratch_folder)
    : file_(File::unnamed(scratch_folder)) {}

void TokenStoreWriter::add(std::span<const int32_t> ids, std::span<const int32_t> labels) {
  TROUPE_ASSERT(ids.size() == labels.size() && std::ssize(ids) <= std::numeric_limits<int32_t>::max());
  TROUPE_ASSERT(!classifies_);
  sizes_.push_back({static_cast<int32_t>(ids.size()), count_targets(labels)});
  append(ids);
  append(labels);
}

void TokenStoreWriter::add_classified(std::span<const int32_t> ids, std::span<const int32_t> token_types,
                                      int32_t label) {
  TROUPE_ASSERT(!ids.empty() && ids.size() == token_types.size() && (classifies_ || sizes_.empty()));
  classifies_ = true;
  sizes_.push_back({static_cast<int32_t>(ids.size()), 1});
  append(ids);
  append(token_types);
  append({&label, 1});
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
  const Footer footer{rows(), fingerprint_, classifies_ ? 1 : 0, store_mark};
  file_.write(written_, sizes_.data(), rows() * size_bytes);
  file_.write(written_ + rows() * size_bytes, &footer, footer_bytes);
  sizes_ = std::vector<RowSize>();  // Frees the index before the store reads its own copy.
  return TokenStore(std::move(file_));
}

}  // namespace troupe
