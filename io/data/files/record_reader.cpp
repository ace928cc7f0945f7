#include "io/data/files/record_reader.hpp"

#include "core/error.hpp"
#include "io/data/files/file_rows.hpp"

namespace troupe {

std::string Record::place() const {
  return fmt::format("{}:{}{}", file->string(), line, number > 0 ? fmt::format(" (row {})", number) : "");
}

struct RecordReader::Cursor {
  Cursor(const std::filesystem::path& path, const std::vector<std::string>& column_names)
      : text(path), rows(open_rows(path, text, column_names)) {}

  TextSource text;
  std::unique_ptr<FileRows> rows;
  bool has_records = false;
};

RecordReader::RecordReader(std::vector<std::filesystem::path> files, std::vector<std::string> column_names)
    : files_(std::move(files)), column_names_(std::move(column_names)) {
  for (const std::filesystem::path& path : files_) bytes_total_ += File(path, File::Mode::read).size();
}

RecordReader::~RecordReader() = default;

int64_t RecordReader::bytes_done() const {
  return bytes_before_ + (cursor_ ? cursor_->text.bytes_done() : 0);
}

std::optional<Record> RecordReader::next() {
  for (; current_ < files_.size(); ++current_) {
    const std::filesystem::path& path = files_[current_];
    if (!cursor_) cursor_ = std::make_unique<Cursor>(path, column_names_);
    if (std::optional<Record> record = cursor_->rows->next()) {
      cursor_->has_records = true;
      record->file = &path;
      return record;
    }
    if (!cursor_->has_records) {
      throw InputError("{} is empty, or has only a header; a data file needs at least one row",
                       path.string());
    }
    bytes_before_ = bytes_done();
    cursor_.reset();
  }
  return std::nullopt;
}

}  // namespace troupe
