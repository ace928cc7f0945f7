#include "core/text_encoding.hpp"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "core/error.hpp"
#include "core/file.hpp"

namespace troupe {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view utf8 = "UTF-8";
constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";

struct WideEncoding {
  std::string_view name;
  std::string_view mark;
  size_t low_byte;  // Of a code unit.
};

// UTF-32 comes first, since its little-endian mark begins with UTF-16's.
constexpr WideEncoding wide_encodings[] = {{"UTF-32LE", "\xFF\xFE\0\0"sv, 0},
                                           {"UTF-32BE", "\0\0\xFE\xFF"sv, 3},
                                           {"UTF-16LE", "\xFF\xFE", 0},
                                           {"UTF-16BE", "\xFE\xFF", 1}};

// Without a mark, the zeros around Latin letters tell: the first two characters must be such, or most.
bool reads_as_latin(std::string_view start, const WideEncoding& encoding) {
  const size_t width = encoding.mark.size();
  const size_t units = std::min<size_t>(start.size(), 64) / width;
  size_t latin = 0;
  for (size_t index = 0; index < units; ++index) {
    const std::string_view unit = start.substr(index * width, width);
    if (unit[encoding.low_byte] != 0 && std::ranges::count(unit, '\0') == std::ssize(unit) - 1) ++latin;
    if (index == 1 && latin == 2) return true;
  }
  return 2 * latin > units;
}

std::string_view encoding_of(std::string_view start) {
  for (const WideEncoding& encoding : wide_encodings) {
    if (start.starts_with(encoding.mark)) return encoding.name;
  }
  for (const WideEncoding& encoding : wide_encodings) {
    if (reads_as_latin(start, encoding)) return encoding.name;
  }
  return utf8;
}

// UTF-8 is converted only to check it. Converting it to itself would let numbers beyond Unicode pass.
iconv_t open_converter(std::string_view encoding) {
  iconv_t converter = ::iconv_open(encoding == utf8 ? "UTF-16LE" : "UTF-8", std::string(encoding).c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1)
    throw RunError("the C library cannot convert {} text: {}", encoding, system_reason());
  return converter;
}

std::string describe_fault(std::string_view encoding, char byte, bool is_cut_short) {
  if (is_cut_short && encoding != utf8)
    return fmt::format("the {} text ends within a character; copy or save the file again", encoding);
  if (encoding != utf8) return fmt::format("this is not valid {}; save the file as UTF-8", encoding);
  return fmt::format(
      "the byte \\x{:02X} is not valid UTF-8, so the file is {}in a code page such as Windows-1252; "
      "save it as UTF-8, or convert it with `iconv -f WINDOWS-1252 -t UTF-8`",
      static_cast<unsigned char>(byte), is_cut_short ? "cut short, or " : "");
}

}  // namespace

std::string read_text_file(const std::filesystem::path& path, size_t most_bytes) {
  const std::string bytes = read_file(path, most_bytes);
  TextDecoder decoder(bytes);
  std::string text;
  decoder.decode(bytes, true, text);
  if (!decoder.fault().empty())
    throw InputError("{}:{}: {}", path.string(), 1 + std::ranges::count(text, '\n'), decoder.fault());
  return text;
}

TextDecoder::TextDecoder(std::string_view start)
    : encoding_(encoding_of(start)), converter_(open_converter(encoding_), ::iconv_close) {}

void TextDecoder::decode(std::string_view bytes, bool is_last, std::string& text) {
  if (!fault_.empty()) return;
  pending_ += bytes;
  const auto is_ascii = [](char byte) { return static_cast<unsigned char>(byte) < 0x80; };
  const size_t plain =
      encoding_ == utf8 ? std::ranges::find_if_not(pending_, is_ascii) - pending_.begin() : 0;
  char* from = pending_.data() + plain;
  size_t left = pending_.size() - plain;
  std::string converted(2 * left, '\0');
  char* to = converted.data();
  size_t room = converted.size();
  const bool stopped = ::iconv(converter_.get(), &from, &left, &to, &room) == static_cast<size_t>(-1);
  const bool is_cut_short = stopped && errno == EINVAL;
  const size_t used = pending_.size() - left;
  append_plainly(encoding_ == utf8 ? std::string_view(pending_).substr(0, used)
                                   : std::string_view(converted).substr(0, converted.size() - room),
                 text);
  if (fault_.empty() && stopped && (is_last || !is_cut_short))
    fault_ = describe_fault(encoding_, *from, is_cut_short);
  pending_.erase(0, used);
}

// Any line may start with a mark, in files that were joined with cat.
void TextDecoder::append_plainly(std::string_view characters, std::string& text) {
  while (!characters.empty()) {
    const auto is_special = [](char byte) { return byte == '\r' || byte == '\n' || byte == '\0'; };
    const bool starts_line = previous_ == '\n' || previous_ == '\r';
    if (starts_line && characters.starts_with(utf8_mark)) {
      characters.remove_prefix(utf8_mark.size());
      continue;
    }
    if (characters.front() == '\0') {
      fault_ = "this line has a zero byte, which text never holds; save the file as UTF-8 text";
      return;
    }
    const size_t run = std::ranges::find_if(characters, is_special) - characters.begin();
    text += characters.substr(0, run);
    if (run == 0 && (previous_ != '\r' || characters.front() != '\n')) text += '\n';
    const size_t taken = std::max<size_t>(run, 1);
    previous_ = characters[taken - 1];
    characters.remove_prefix(taken);
  }
}

}  // namespace troupe
