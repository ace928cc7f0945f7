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

// UTF-32 comes first, since its little-endian mark begins with UTF-16's.
constexpr std::pair<std::string_view, std::string_view> marks[] = {{"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                                                   {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                                                   {"\xFF\xFE", "UTF-16LE"},
                                                                   {"\xFE\xFF", "UTF-16BE"}};

std::string_view encoding_of(std::string_view start) {
  for (const auto& [mark, encoding] : marks) {
    if (start.starts_with(mark)) return encoding;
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
      fault_ =
          "this line has a zero byte, so the file is not text, or is UTF-16 without a byte-order mark; save "
          "it as UTF-8 text";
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
