#include "io/data/record_reader.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "io/data/data_files.hpp"

namespace troupe {
namespace {

constexpr int64_t block_bytes = 1 << 18;

}  // namespace

std::string Record::place() const { return fmt::format("{}:{}", file->string(), line); }

RecordReader::RecordReader(std::vector<std::filesystem::path> files) : files_(std::move(files)) {
  for (const std::filesystem::path& path : files_) bytes_total_ += File(path, File::Mode::read).size();
}

std::optional<Record> RecordReader::next() {
  for (; current_ < files_.size(); ++current_) {
    const std::filesystem::path& path = files_[current_];
    if (!cursor_) cursor_ = Cursor{File(path, File::Mode::read)};
    for (std::string line; read_line(line);) {
      ++cursor_->line;
      // Any line may have one, in files that were joined with cat.
      if (line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
      if (line.find_first_not_of(json_white_space) == std::string::npos) continue;
      cursor_->has_records = true;
      return Record{std::move(line), &path, cursor_->line};
    }
    if (!cursor_->has_records)
      throw InputError("{} is empty; a data file needs at least one row, one JSON object on each line",
                       path.string());
    cursor_.reset();
  }
  return std::nullopt;
}

bool RecordReader::read_line(std::string& line) {
  Cursor& cursor = *cursor_;
  line.clear();
  while (true) {
    if (cursor.used == cursor.block.size()) {
      if (cursor.offset == cursor.size) return !line.empty();
      cursor.block.resize(std::min(block_bytes, cursor.size - cursor.offset));
      cursor.file.read(cursor.offset, cursor.block.data(), std::ssize(cursor.block));
      cursor.offset += std::ssize(cursor.block);
      cursor.used = 0;
    }
    const std::string_view rest = std::string_view(cursor.block).substr(cursor.used);
    const size_t newline = rest.find('\n');
    const size_t taken = newline == std::string_view::npos ? rest.size() : newline + 1;
    line += rest.substr(0, newline);
    cursor.used += taken;
    bytes_done_ += static_cast<int64_t>(taken);
    if (newline != std::string_view::npos) return true;
  }
}

}  // namespace troupe
