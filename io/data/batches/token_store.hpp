// A dataset after tokenising and checking: ids and labels in a file, and an index of them in memory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/file.hpp"
#include "core/partition.hpp"

namespace troupe {

// The label of a token that is not to be predicted.
constexpr int32_t ignored_label = -100;

struct RowSize {
  int32_t tokens = 0;
  int32_t targets = 0;  // Labels that count: those after the first that are not ignored.
  int32_t note_bytes = 0;
};

// The file holds the index too, so another process needs only its descriptor. A store is complete, or it
// grows: a GrowingStore then adds to it while it is read.
class TokenStore {
 public:
  explicit TokenStore(File file);

  const File& file() const { return file_; }
  int64_t rows() const { return first_row_ + std::ssize(sizes_); }
  RowSize size(int64_t row) const {
    return row < rows() ? sizes_[row - first_row_] : pieces_[row - rows()].size;
  }

  // Returns a number from rows() on, by which these tokens of a row are then read as a row of their own. Only
  // this object knows it. The store must be complete, and not classify.
  int64_t add_piece(int64_t row, Range tokens);
  int64_t whole_row_of(int64_t row) const { return row < rows() ? row : pieces_[row - rows()].row; }

  bool grows() const { return grows_; }

  // Indexes the rows up to `end` of a store that grows. They must have been added.
  void catch_up(int64_t end);

  // Whether each row has one class or some values, and not a label for each token.
  bool classifies() const { return label_words_ > 0; }

  // The chained checksums of each row's ids and labels. Checkpoints store it.
  uint64_t fingerprint() const { return fingerprint_; }

  // Fills size(row).tokens elements of each. Labels are unshifted: labels[i] is what position i - 1 predicts.
  void read(int64_t row, std::span<int32_t> ids, std::span<int32_t> labels) const;

  // Like read(), for a store that classifies. Returns the row's class.
  int32_t read_classified(int64_t row, std::span<int32_t> ids, std::span<int32_t> token_types) const;

  // For a store whose rows have that many values in the place of a class.
  void read_values(int64_t row, std::span<float> values) const;

  // What an objective needs of the row beside its tokens, as JSON. It may be empty.
  std::string read_note(int64_t row) const;

 private:
  struct Piece {
    int64_t row = 0;
    int64_t first_token = 0;
    RowSize size;
  };

  void read_index();
  int64_t bytes_of(RowSize row) const;
  int64_t label_offset(int64_t row) const;

  File file_;
  int64_t first_row_ = 0;
  std::vector<RowSize> sizes_;
  std::vector<int64_t> offsets_;
  std::vector<Piece> pieces_;
  bool grows_ = false;
  int64_t label_words_ = 0;
  uint64_t fingerprint_ = 0;
};

// Makes a store row by row, in an empty file. It checks no range: read_dataset does.
class TokenStoreWriter {
 public:
  explicit TokenStoreWriter(File file) : file_(std::move(file)) {}

  int64_t rows() const { return std::ssize(sizes_); }

  // Takes one label for each id.
  void add(std::span<const int32_t> ids, std::span<const int32_t> labels, std::string_view note = {});

  // Takes one token type for each id. A store's rows are all of one kind. `values` take the place of the
  // class.
  void add_classified(std::span<const int32_t> ids, std::span<const int32_t> token_types, int32_t label,
                      std::span<const float> values = {});

  TokenStore finish() &&;

 private:
  void append(std::span<const int32_t> values);
  void flush();

  File file_;
  int64_t written_ = 0;  // Bytes.
  int64_t label_words_ = 0;
  uint64_t fingerprint_ = 0;
  std::vector<int32_t> buffer_;
  std::vector<RowSize> sizes_;
};

// Makes a store that can be read as it grows, in an unnamed file.
class GrowingStore {
 public:
  // A classifier's rows may have so many `values` in the place of a class.
  GrowingStore(const std::filesystem::path& scratch_folder, bool classifies, int64_t values = 0);

  TokenStore reader() const;

  // The first row may have any number, and the others follow it. A classifier's row has token types in the
  // place of labels.
  void add(int64_t row, std::span<const int32_t> ids, std::span<const int32_t> labels,
           std::optional<int32_t> class_id, std::span<const float> values = {});

 private:
  File file_;
  int64_t written_;  // Bytes.
};

// What RowSize::targets is for these labels.
int32_t count_targets(std::span<const int32_t> labels);

}  // namespace troupe
