#include "io/chat/jinja/printing.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "io/chat/jinja/operators.hpp"
#include "io/chat/jinja/strings.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::jinja {
namespace {

// The shortest digits that read back the same, with an exponent outside [1e-4, 1e16).
std::string spell_float(double real) {
  if (std::isnan(real)) return "nan";
  const std::string digits = fmt::format("{}", real);
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

void write_string(Text& out, const Text& text) {
  const auto has = [&](char mark) { return text.bytes().find(mark) != std::string_view::npos; };
  const std::string_view quote = has('\'') && !has('"') ? "\"" : "'";
  if (text.markup) out.append("Markup(");
  out.append(quote);
  out.append(text.rewritten([&](std::string& bytes, char32_t character, size_t) {
    const auto code = static_cast<uint32_t>(character);
    if (character == '\\' || code == static_cast<uint32_t>(quote[0]))
      bytes += {'\\', static_cast<char>(character)};
    else if (character == '\n' || character == '\r' || character == '\t')
      bytes += character == '\n' ? "\\n" : character == '\r' ? "\\r" : "\\t";
    else if (is_printable(character))
      tokenizer::append_character(bytes, character);
    else if (code < 0x100)
      bytes += fmt::format("\\x{:02x}", code);
    else
      bytes += code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  }));
  out.append(quote);
  if (text.markup) out.append(")");
}

void write_repr(Text& out, const Value& value) {
  if (value.text()) return write_string(out, *value.text());
  if (value.is_undefined()) return out.append("Undefined");
  if (value.is_none()) return out.append("None");
  if (value.is_boolean()) return out.append(value.truthy() ? "True" : "False");
  if (const auto whole = value.integer()) return out.append(fmt::format("{}", *whole));
  if (const auto real = value.number()) return out.append(spell_float(*real));
  std::string_view separator;
  if (value.dict()) {
    out.append("{");
    for (const auto& [key, item] : value.dict()->entries) {
      out.append(std::exchange(separator, ", "));
      write_repr(out, key);
      out.append(": ");
      write_repr(out, item);
    }
    return out.append("}");
  }
  if (!value.is_list_or_tuple()) throw InputError("printing {} is not supported", value.description());
  const Sequence* sequence = value.sequence();
  const bool list = sequence->flavor == Flavor::list;
  out.append(list ? "[" : "(");
  for (const Value& item : sequence->items) {
    out.append(std::exchange(separator, ", "));
    write_repr(out, item);
  }
  out.append(list ? "]" : sequence->items.size() == 1 ? ",)" : ")");
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Budget& budget) : style_(style), budget_(budget) {}

  void write(const Value& value, int level) {
    budget_.spend(1);
    if (value.text()) return write_text(*value.text());
    if (value.dict()) return write_object(value.dict()->entries, level);
    if (!value.is_list_or_tuple()) return out.append(scalar(value));
    const Items& items = value.sequence()->items;
    write_members("[]", items.size(), level, [&](size_t i) { write(items[i], level + 1); });
  }

  Text out;

 private:
  static std::string scalar(const Value& value) {
    if (value.is_none()) return "null";
    if (value.is_boolean()) return value.truthy() ? "true" : "false";
    if (const auto whole = value.integer()) return fmt::format("{}", *whole);
    const auto real = value.number();
    if (!real) throw InputError("{} cannot be written as JSON", value.description());
    if (std::isfinite(*real)) return spell_float(*real);
    return std::isnan(*real) ? "NaN" : *real > 0 ? "Infinity" : "-Infinity";
  }

  void write_text(const Text& text) {
    constexpr std::u32string_view special = U"\"\\\b\f\n\r\t";
    out.append("\"");
    out.append(text.rewritten([&](std::string& bytes, char32_t character, size_t) {
      const auto code = static_cast<uint32_t>(character);
      if (const size_t index = special.find(character); index != std::u32string_view::npos)
        bytes += {'\\', "\"\\bfnrt"[index]};
      else if (code >= 0x20 && (code < 0x7F || !style_.ensure_ascii))
        tokenizer::append_character(bytes, character);
      else if (code < 0x10000)
        bytes += fmt::format("\\u{:04x}", code);
      else
        bytes +=
            fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
    }));
    out.append("\"");
  }

  void write_object(Entries entries, int level) {
    if (style_.sort_keys) {
      std::stable_sort(entries.begin(), entries.end(), [&](const auto& left, const auto& right) {
        return less(left.first, right.first, budget_);
      });
    }
    write_members("{}", entries.size(), level, [&](size_t i) {
      const auto& [key, value] = entries[i];
      write_text(key.text() ? *key.text() : Text(scalar(key)));
      out.append(style_.key_separator);
      write(value, level + 1);
    });
  }

  void write_members(std::string_view brackets, size_t count, int level,
                     const std::function<void(size_t)>& write_member) {
    out.append(brackets.substr(0, 1));
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out.append(style_.item_separator);
      break_line(level + 1);
      write_member(i);
    }
    if (count > 0) break_line(level);
    out.append(brackets.substr(1));
  }

  void break_line(int level) {
    if (!style_.indent) return;
    out.append("\n");
    for (int i = 0; i < level; ++i) out.append(*style_.indent);
  }

  const JsonStyle& style_;
  Budget& budget_;
};

const Value& value_at(const Items& values, size_t index) {
  if (index >= values.size()) throw InputError("a format string has more fields than values");
  return values[index];
}

// Copies the format up to the next of `marks`, and returns whether there is one.
bool copy_to_mark(Text& out, const Text& format, size_t& offset, std::string_view marks, Budget& budget) {
  budget.spend(1 + format.labels().size());
  const size_t mark = std::min(format.size(), format.bytes().find_first_of(marks, offset));
  out.append(format, std::exchange(offset, mark), mark);
  return mark < format.size();
}

[[noreturn]] void refuse_field(std::string_view field) {
  throw InputError("the format field '{}' is not supported", tokenizer::excerpt(field, 12));
}

}  // namespace

void print(Text& out, const Value& value) {
  if (value.text()) return out.append(*value.text());
  if (value.is_undefined()) return;
  const size_t begin = out.size();
  write_repr(out, value);
  if (!value.number()) out.label(Label::Kind::python, 0, begin);
}

Text printed(const Value& value) {
  if (value.text()) return *value.text();
  Text out;
  print(out, value);
  return out;
}

Text to_json(const Value& value, const JsonStyle& style, Budget& budget) {
  JsonWriter writer(style, budget);
  writer.write(value, 0);
  return std::move(writer.out);
}

Text format_with_percents(const Text& format, const Items& values, Budget& budget) {
  Text out;
  size_t used = 0;
  for (size_t offset = 0; copy_to_mark(out, format, offset, "%", budget); offset += 2) {
    const std::string_view field = format.bytes().substr(offset, 2);
    if (field == "%%")
      out.append("%");
    else if (field == "%s")
      print(out, value_at(values, used++));
    else if (field == "%r")
      write_repr(out, value_at(values, used++));
    else if (field == "%d")
      print(out, value_at(values, used++).need_integer());
    else
      refuse_field(format.bytes().substr(offset));
  }
  if (used < values.size()) throw InputError("a format string has fewer fields than values");
  return out;
}

Text format_with_braces(const Text& format, const Items& values, const Dict& named, Budget& budget) {
  Text out;
  size_t used = 0;
  for (size_t offset = 0; copy_to_mark(out, format, offset, "{}", budget);) {
    const std::string_view rest = format.bytes().substr(offset);
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      out.append(rest.substr(0, 1));
      offset += 2;
      continue;
    }
    const size_t close = rest.find('}');
    if (close == 0 || close == std::string_view::npos) refuse_field(rest);
    const std::string_view name = rest.substr(1, close - 1);
    budget.spend(named.entries.size());
    size_t index = 0;
    if (name.empty())
      print(out, value_at(values, used++));
    else if (const Value* value = named.find(name))
      print(out, *value);
    else if (name.size() < 9 && std::from_chars(name.begin(), name.end(), index).ptr == name.end())
      print(out, value_at(values, index));
    else
      refuse_field(rest.substr(0, close + 1));
    offset += close + 1;
  }
  return out;
}

}  // namespace troupe::jinja
