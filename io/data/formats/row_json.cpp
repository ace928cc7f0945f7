#include "io/data/formats/row_json.hpp"

#include <limits>

#include "core/error.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

using tokenizer::excerpt;

constexpr size_t npos = std::string_view::npos;

// Receives the parser's events. The members of an outermost object become columns, and any other outermost
// value becomes one column.
class ColumnBuilder {
 public:
  explicit ColumnBuilder(bool splits_object) : splits_object_(splits_object) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t&) { return false; }
  bool start_array(size_t) { return open(Json::array()); }
  bool end_array() { return close(); }
  bool end_object() { return close(); }

  bool start_object(size_t) {
    if (!splits_object_ || is_row || !columns.empty()) return open(Json::object());
    return is_row = true;
  }

  bool key(std::string& name) {
    key_ = std::move(name);
    return true;
  }

  bool parse_error(size_t byte, const std::string&, const Json::exception& exception) {
    error = exception.what();
    error_byte = byte;
    return false;
  }

  std::vector<Column> columns;
  bool is_row = false;
  std::string error;
  size_t error_byte = 0;

 private:
  // Returns null if the value is left out.
  Json* place(Json value) {
    if (open_.empty()) return &columns.emplace_back(Column{std::move(key_), std::move(value)}).value;
    Json& parent = *open_.back();
    if (skipped_levels_ > 0 || open_.size() > deepest_value ||
        (parent.is_object() && parent.size() == most_keys)) {
      columns.back().is_cut = true;
      return nullptr;
    }
    return parent.is_array() ? &parent.emplace_back(std::move(value)) : &(parent[key_] = std::move(value));
  }

  bool add(Json value) {
    place(std::move(value));
    return true;
  }

  bool open(Json empty) {
    Json* const placed = place(std::move(empty));
    placed != nullptr ? open_.push_back(placed) : void(++skipped_levels_);
    return true;
  }

  bool close() {
    if (skipped_levels_ > 0) {
      --skipped_levels_;
    } else if (!open_.empty()) {
      open_.pop_back();
    }
    return true;
  }

  bool splits_object_;
  std::string key_;
  std::vector<Json*> open_;  // Only the last grows, so none moves.
  size_t skipped_levels_ = 0;
};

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

ColumnBuilder parse(std::string_view text, bool splits_object) {
  // Any depth may pass, since the builder leaves out what lies too deep.
  constexpr JsonLimits limits{.depth = std::numeric_limits<int64_t>::max()};
  if (std::ssize(text) > limits.values) {
    if (const std::optional<std::string> excess = json_excess(text, limits))
      throw InputError("the row {}; split it, or remove the columns that are not needed", *excess);
  }
  ColumnBuilder first(splits_object);
  if (Json::sax_parse(text, &first)) return first;
  ColumnBuilder second(splits_object);
  const std::string mended = without_python_numbers(text);
  Json::sax_parse(std::string_view(mended), &second);
  return second;
}

[[noreturn]] void refuse_syntax(std::string_view record, const ColumnBuilder& parsed) {
  if (const size_t offset = tokenizer::find_invalid_utf8(record); offset != npos) {
    throw InputError("byte {} of the row, {}, is not valid UTF-8; save the file as UTF-8", offset + 1,
                     excerpt(record.substr(offset, 1)));
  }
  // The library's message opens with its error code and a line number of its own.
  std::string_view reason = parsed.error;
  reason.remove_prefix(reason.find("] ") + 2);
  if (const size_t dash = reason.find(" - "); dash != npos) reason.remove_prefix(dash + 3);
  reason = reason.substr(0, reason.find("; last read"));
  throw InputError("not valid JSON at byte {} of the row ({}); each row must be one whole JSON object",
                   parsed.error_byte, excerpt(reason, 120));
}

}  // namespace

std::vector<Column> parse_row(std::string_view record) {
  // The parser would take it for the end of the row, and skip the rest.
  if (const size_t offset = record.find('\0'); offset != npos)
    throw InputError("byte {} of the row is zero, which JSON text never holds; save the file as UTF-8",
                     offset + 1);
  ColumnBuilder parsed = parse(record, true);
  if (!parsed.error.empty()) refuse_syntax(record, parsed);
  if (!parsed.is_row)
    throw InputError(R"(the row is {}; each row must be an object, such as {{"text": "..."}})",
                     describe_value(parsed.columns.front().value));
  return std::move(parsed.columns);
}

std::optional<Column> parse_cell(std::string_view text) {
  if (text.find('\0') != npos) return std::nullopt;
  ColumnBuilder parsed = parse(text, false);
  if (!parsed.error.empty()) return std::nullopt;
  return std::move(parsed.columns.front());
}

std::string describe_value(const Json& value) {
  if (value.is_array()) return "a list";
  if (value.is_object()) return "an object";
  if (value.is_string())
    return fmt::format("the string \"{}\"", excerpt(value.get_ref<const std::string&>(), 40));
  return value.dump();
}

}  // namespace troupe
