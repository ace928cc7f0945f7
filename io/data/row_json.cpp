#include "io/data/row_json.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

using nlohmann::json;
using tokenizer::excerpt;

constexpr size_t npos = std::string_view::npos;

// Python writes NaN and Infinity, which JSON lacks, and mostly for a missing value. They become null.
std::string without_python_numbers(std::string_view record) {
  std::string text;
  bool in_string = false;
  while (!record.empty()) {
    if (record.front() == '"') in_string = !in_string;
    std::string_view taken = record.substr(0, record.front() == '\\' ? 2 : 1);
    bool is_number = false;
    for (const std::string_view number : {"NaN", "Infinity", "-Infinity"}) {
      if (in_string || !record.starts_with(number)) continue;
      taken = number;
      is_number = true;
    }
    text += is_number ? "null" : taken;
    record.remove_prefix(taken.size());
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
