#include "io/data/row_json.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

using nlohmann::json;
using tokenizer::excerpt;

constexpr size_t npos = std::string_view::npos;

// Python writes NaN and Infinity, which JSON lacks. They become 0.5, which is no more an id or a text than
// they are, padded so that offsets stay as they are.
std::string without_python_numbers(std::string_view record) {
  std::string text(record);
  bool in_string = false;
  for (size_t offset = 0; offset < text.size(); ++offset) {
    if (text[offset] == '"') in_string = !in_string;
    if (text[offset] == '\\') ++offset;
    if (in_string || offset >= text.size()) continue;
    if (text.compare(offset, 3, "NaN") == 0) text.replace(offset, 3, "0.5");
    if (text.compare(offset, 8, "Infinity") == 0) text.replace(offset, 8, "0.500000");
  }
  return text;
}

[[noreturn]] void refuse_syntax(std::string_view record, const json::exception& error) {
  if (const size_t offset = tokenizer::find_invalid_utf8(record); offset != npos) {
    throw InputError("byte {} of the line, {}, is not valid UTF-8; save the file as UTF-8", offset + 1,
                     excerpt(record.substr(offset, 1)));
  }
  // The library's message opens with its error code and a line number of its own.
  std::string_view reason = error.what();
  reason.remove_prefix(reason.find("] ") + 2);
  if (const size_t dash = reason.find(" - "); dash != npos) reason.remove_prefix(dash + 3);
  reason = reason.substr(0, reason.find("; last read"));
  const auto* syntax = dynamic_cast<const json::parse_error*>(&error);
  throw InputError("not valid JSON{} ({}); each line must hold one whole JSON object",
                   syntax ? fmt::format(" at byte {} of the line", syntax->byte) : "", excerpt(reason, 120));
}

}  // namespace

json parse_row(std::string_view record) {
  // The parser would take it for the end of the line, and skip the rest.
  if (const size_t offset = record.find('\0'); offset != npos)
    throw InputError("byte {} of the line is zero, which JSON text never holds; save the file as UTF-8",
                     offset + 1);
  json row = json::parse(record, nullptr, /*allow_exceptions=*/false);
  if (row.is_discarded()) {
    try {
      row = json::parse(without_python_numbers(record));
    } catch (const json::exception& error) {
      refuse_syntax(record, error);
    }
  }
  if (!row.is_object())
    throw InputError(R"(the row is {}; each line must hold an object, such as {{"text": "..."}})",
                     describe_value(row));
  return row;
}

std::string describe_value(const json& value) {
  if (value.is_array()) return "a list";
  if (value.is_object()) return "an object";
  if (value.is_string())
    return fmt::format("the string \"{}\"", excerpt(value.get_ref<const std::string&>(), 40));
  return value.dump();
}

std::string describe_columns(const json& row) {
  std::string names;
  for (auto column = row.begin(); column != row.end(); ++column) {
    if (names.size() > 200) return names + ", ...";
    names += fmt::format("{}'{}'{}", names.empty() ? "" : ", ", excerpt(column.key()),
                         column->is_null() ? " (null)" : "");
  }
  return names.empty() ? "no columns" : names;
}

}  // namespace troupe
