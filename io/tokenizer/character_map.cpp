#include "io/tokenizer/character_map.hpp"

#include "core/error.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::tokenizer {
namespace {

constexpr std::string_view damaged_map = "is not a table of SentencePiece's; save the tokenizer again";

std::string read_base64(const Component& component) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string_view text = component.text();
  while (text.ends_with('=')) text.remove_suffix(1);
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : text) {
    const size_t value = digits.find(digit);
    if (value == std::string_view::npos) component.refuse("must be Base64");
    bits = bits << 6 | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

uint32_t little_endian_at(std::string_view bytes, size_t offset) {
  uint32_t value = 0;
  for (size_t byte = 0; byte < 4; ++byte)
    value |= uint32_t{static_cast<unsigned char>(bytes[offset + byte])} << 8 * byte;
  return value;
}

// A unit's top bit marks a leaf, whose other bits are where its replacement starts.
struct TrieUnit {
  static constexpr uint32_t leaf_bit = 1U << 31;

  bool is_reached_by(unsigned char byte) const { return (bits & (leaf_bit | 0xFF)) == byte; }
  bool ends_key() const { return (bits & 0x100) != 0; }
  uint32_t offset_of_children() const { return bits >> 10 << ((bits & 0x200) != 0 ? 8 : 0); }
  uint32_t value() const { return bits & ~leaf_bit; }

  uint32_t bits;
};

}  // namespace

// The table is the trie's size in bytes, the trie, and the replacements.
CharacterMap::CharacterMap(const Component& component) {
  component.allow_only({"precompiled_charsmap"});
  const Component map = component["precompiled_charsmap"];
  place_ = map.place();
  const std::string bytes = read_base64(map);
  const size_t size = bytes.size() < 4 ? 0 : little_endian_at(bytes, 0);
  if (size == 0 || size % 4 != 0 || size > bytes.size() - 4) map.refuse(damaged_map);
  for (size_t offset = 4; offset <= size; offset += 4) units_.push_back(little_endian_at(bytes, offset));
  replacements_ = bytes.substr(4 + size);
  if (find_invalid_utf8(replacements_) != std::string_view::npos) map.refuse(damaged_map);
}

std::optional<std::string_view> CharacterMap::replacement_of(std::string_view bytes) const {
  const auto check = [&](bool is_sound) {
    if (!is_sound) throw InputError("{} {}", place_, damaged_map);
  };
  size_t node = TrieUnit{units_[0]}.offset_of_children();
  for (const unsigned char byte : bytes) {
    node ^= byte;
    if (byte == 0 || node >= units_.size()) break;
    const TrieUnit unit{units_[node]};
    if (!unit.is_reached_by(byte)) break;
    node ^= unit.offset_of_children();
    if (!unit.ends_key()) continue;
    check(node < units_.size());
    const size_t start = TrieUnit{units_[node]}.value();
    check(start <= replacements_.size() && (replacements_[start] & 0xC0) != 0x80);
    return replacements_.c_str() + start;
  }
  return std::nullopt;
}

// A short grapheme is replaced whole if any key starts it, so its marks may vanish. Other graphemes are
// replaced character by character.
TracedText CharacterMap::operator()(const TracedText& text) const {
  constexpr size_t longest_whole = 5;  // In bytes.
  TracedText result;
  result.bytes.reserve(text.bytes.size());
  const auto replace = [&](Range part) {
    const std::optional<std::string_view> replacement = replacement_of(text[part]);
    if (!replacement) return false;
    result.bytes += *replacement;
    result.attribute(text, part);
    check_growth(text.bytes.size(), result.bytes.size());
    return true;
  };
  for (size_t offset = 0; offset < text.bytes.size();) {
    const size_t end = end_of_grapheme(text.bytes, offset);
    if (end - offset <= longest_whole && replace(range_of(offset, end))) offset = end;
    while (offset < end) {
      const size_t start = offset;
      next_character(text.bytes, offset);
      if (!replace(range_of(start, offset))) result.append(text, range_of(start, offset));
    }
  }
  return result;
}

}  // namespace troupe::tokenizer
