#include "io/data/files/text_source.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "io/data/files/foreign_formats.hpp"

namespace troupe {

TextSource::TextSource(std::filesystem::path path) : path_(std::move(path)), bytes_(path_) {
  const std::string start = bytes_.next_block();
  refuse_foreign_format(path_, start);
  decoder_.emplace(start).decode(start, bytes_.has_ended(), text_);
}

std::string_view TextSource::peek(size_t least) {
  while (text_.size() - used_ < least && !bytes_.has_ended() && decoder_->fault().empty()) {
    text_.erase(0, used_);
    used_ = 0;
    const std::string block = bytes_.next_block();
    decoder_->decode(block, bytes_.has_ended(), text_);
  }
  if (used_ == text_.size()) {
    if (!bytes_.fault().empty()) refuse(line_, bytes_.fault());
    if (!decoder_->fault().empty()) refuse(line_, decoder_->fault());
  }
  return std::string_view(text_).substr(used_);
}

void TextSource::skip(size_t bytes) {
  line_ += std::ranges::count(std::string_view(text_).substr(used_, bytes), '\n');
  used_ += bytes;
}

std::optional<std::string> TextSource::read_line() {
  if (peek().empty()) return std::nullopt;
  std::string line;
  for (std::string_view ahead = peek(); !ahead.empty(); ahead = peek()) {
    const size_t end = std::min(ahead.find('\n'), ahead.size());
    if (line.size() + end > largest_row)
      refuse(line_, fmt::format("this line is longer than the limit of {} MiB; split it", largest_row >> 20));
    line += ahead.substr(0, end);
    skip(std::min(end + 1, ahead.size()));
    if (end < ahead.size()) break;
  }
  return line;
}

// It reaches the file's size with the last row.
int64_t TextSource::bytes_done() const {
  const bool is_done = bytes_.has_ended() && text_.find_first_not_of(" \t\n]", used_) == std::string::npos;
  return bytes_.bytes_done() - (is_done ? 0 : 1);
}

void TextSource::refuse(int64_t line, std::string_view reason) const {
  throw InputError("{}:{}: {}", path_.string(), line, reason);
}

}  // namespace troupe
