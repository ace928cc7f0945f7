#include "io/data/files/record_reader.hpp"

#include "core/error.hpp"
#include "io/data/files/columnar_rows.hpp"

namespace troupe {

std::string Record::place() const {
  if (line == 0) return fmt::format("{} (row {})", file->string(), number);
  return fmt::format("{}:{}{}", file->string(), line, number > 0 ? fmt::format(" (row {})", number) : "");
}

struct RecordReader::Cursor {
  Cursor(const std::filesystem::path& path, const ReadingOptions& options)
      : bytes(File(path, File::Mode::read).size()) {
    if (const std::optional<ArrowFormat> format = columnar_format_of(path)) {
      columnar.emplace(path, *format, options);
    } else {
      text_rows = open_rows(path, text.emplace(path), options);
    }
  }

  std::optional<Record> next() { return columnar ? columnar->next() : text_rows->next(); }

  int64_t bytes_done() const {
    return columnar ? static_cast<int64_t>(columnar->share_done() * static_cast<double>(bytes))
                    : text->bytes_done();
  }

  const int64_t bytes;
  std::optional<ColumnarRows> columnar;
  std::optional<TextSource> text;
  std::unique_ptr<FileRows> text_rows;
  bool has_records = false;
};

RecordReader::RecordReader(std::vector<std::filesystem::path> files, ReadingOptions options)
    : files_(std::move(files)), options_(std::move(options)) {
  for (const std::filesystem::path& path : files_) bytes_total_ += File(path, File::Mode::read).size();
}

RecordReader::~RecordReader() = default;

int64_t RecordReader::bytes_done() const { return bytes_before_ + (cursor_ ? cursor_->bytes_done() : 0); }

std::optional<Record> RecordReader::next() {
  for (; current_ < files_.size(); ++current_) {
    const std::filesystem::path& path = files_[current_];
    if (!cursor_) cursor_ = std::make_unique<Cursor>(path, options_);
    if (std::optional<Record> record = cursor_->next()) {
      cursor_->has_records = true;
      record->file = &path;
      return record;
    }
    // Sharding leaves empty Parquet files, whose footer shows that they are whole.
    if (!cursor_->has_records && !cursor_->columnar) {
      throw InputError("{} is empty, or has only a header; a data file needs at least one row",
                       path.string());
    }
    bytes_before_ += cursor_->bytes;
    cursor_.reset();
  }
  return std::nullopt;
}

}  // namespace troupe
