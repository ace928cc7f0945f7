#include "io/chat/jinja/text.hpp"

#include <algorithm>
#include <map>

#include "io/chat/jinja/limits.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::jinja {
namespace {

void check_size(size_t bytes) {
  if (bytes > max_text_bytes) throw InputError("a text grows past the limit of {} MiB", max_text_bytes >> 20);
}

}  // namespace

size_t Text::steps() const { return size() / bytes_per_step + labels_.size(); }

void Text::append(std::string_view bytes) {
  check_size(size() + bytes.size());
  bytes_ += bytes;
}

void Text::append(const Text& other, size_t begin, size_t end) {
  const size_t start = size();
  append(other.bytes().substr(begin, end - begin));
  const auto moved = [&](size_t offset) { return std::clamp(offset, begin, end) - begin + start; };
  for (const Label& old : other.labels_)
    add({old.kind, old.message, moved(old.begin), moved(old.end), old.source});
}

Text Text::slice(size_t begin, size_t end) const {
  Text part;
  part.markup = markup;
  part.append(*this, begin, end);
  return part;
}

Text Text::rewritten(const Writer& write) const {
  std::map<size_t, size_t> moved;
  for (const Label& old : labels_) moved.insert({{old.begin, 0}, {old.end, 0}});
  Text result;
  result.markup = markup;
  size_t offset = 0;
  const auto advance_to = [&](size_t stop) {
    while (offset < stop) {
      const size_t start = offset;
      write(result.bytes_, tokenizer::next_character(bytes_, offset), start);
      check_size(result.size());
    }
    return result.size();
  };
  for (auto& [from, to] : moved) to = advance_to(from);
  advance_to(size());
  for (const Label& old : labels_)
    result.add({old.kind, old.message, moved[old.begin], moved[old.end], old.source});
  return result;
}

void Text::add(const Label& label) {
  if (label.begin == label.end) return;
  if (!labels_.empty()) {
    Label& last = labels_.back();
    if (last.kind == label.kind && last.message == label.message && last.source == label.source &&
        last.end == label.begin) {
      last.end = label.end;
      return;
    }
  }
  if (labels_.size() == max_items)
    throw InputError("a text is made of more than the limit of {} pieces of messages", max_items);
  labels_.push_back(label);
}

}  // namespace troupe::jinja
