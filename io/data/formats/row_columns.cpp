#include "io/data/formats/row_columns.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "io/data/dataset.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
using tokenizer::excerpt;

ColumnNames parse_column_names(const std::vector<std::string>& items) {
  ColumnNames names;
  for (const std::string_view item : items) {
    const size_t sign = std::min(item.find('='), item.size());
    const std::string_view ours = without_spaces_around(item.substr(0, sign));
    const std::string_view theirs = without_spaces_around(item.substr(std::min(sign + 1, item.size())));
    if (ours.empty() || theirs.empty()) {
      throw InputError(
          "dataset_columns has '{}'; write troupe's name for a column and then the file's, such as "
          "prompt=question",
          excerpt(item));
    }
    if (!names.emplace(ours, theirs).second)
      throw InputError("dataset_columns names a column for '{}' twice; keep one", excerpt(ours));
  }
  return names;
}

ColumnChoice ColumnChoice::of(const DatasetOptions& options, const DataSource& source) {
  ColumnChoice choice{.ignored = options.ignored_columns};
  std::vector<std::string> renamed;
  for (const std::string& item : source.columns)
    (item.find('=') == std::string::npos ? choice.kept : renamed).push_back(item);
  choice.names = parse_column_names(renamed.empty() ? options.columns : renamed);
  if (options.ignores_labels) {
    for (const char* answer : {"completion", "output", "assistant", "label", "labels"})
      choice.names.erase(answer);
  }
  if (renamed.empty()) return choice;
  for (const auto& pair : choice.names) choice.kept.push_back(pair.second);
  return choice;
}

bool ColumnChoice::takes(std::string_view column) const {
  const auto is_among = [&](const std::vector<std::string>& list) {
    return std::ranges::any_of(list,
                               [&](const std::string& name) { return name_key(name) == name_key(column); });
  };
  return (kept.empty() || is_among(kept) || name_key(column) == "split") && !is_among(ignored);
}

RowColumns::RowColumns(std::string_view record, const ColumnChoice& choice)
    : columns_(parse_row(record)), names_(choice.names) {
  std::erase_if(columns_, [&](const Column& column) { return !choice.takes(column.name); });
  keys_.reserve(columns_.size());
  for (const Column& column : columns_) keys_.push_back(name_key(column.name));
}

// The exact name wins over another spelling of it.
Column* RowColumns::column_for(std::string_view name) {
  const auto other = names_.find(name);
  if (other != names_.end()) name = other->second;
  const std::string key = name_key(name);
  if (std::ranges::count(keys_, key) == 0) return nullptr;
  if (other == names_.end() &&
      std::ranges::any_of(names_, [&](const auto& pair) { return name_key(pair.second) == key; }))
    return nullptr;  // The column of this name has been given another use.
  for (const bool exactly : {true, false}) {
    Column* found = nullptr;
    for (size_t index = 0; index < columns_.size(); ++index) {
      Column& column = columns_[index];
      if (exactly ? column.name != name : keys_[index] != key) continue;
      if (found != nullptr) {
        throw InputError("both '{}' and '{}' could be the column '{}'; rename or remove one of them",
                         excerpt(found->name), excerpt(column.name), excerpt(name));
      }
      found = &column;
    }
    if (found != nullptr) return found;
  }
  return nullptr;
}

std::string_view RowColumns::spelling_of(std::string_view name) {
  if (const Column* column = column_for(name)) return column->name;
  const auto other = names_.find(name);
  return other == names_.end() ? name : other->second;
}

const Json* RowColumns::find(std::string_view name) {
  const Column* column = column_for(name);
  return column == nullptr || column->value.is_null() ? nullptr : &column->value;
}

const Json& RowColumns::required(std::string_view name) {
  const Json* value = find(name);
  if (value == nullptr) {
    throw InputError(
        "the row has no '{}', which the first row has (it has {}); give every row the same format",
        excerpt(spelling_of(name)), describe());
  }
  return *value;
}

const std::string& RowColumns::string(std::string_view name) {
  const Json& value = required(name);
  if (!value.is_string()) {
    throw InputError("'{}' is {}, where a string is needed; fix or remove the row",
                     excerpt(spelling_of(name)), describe_value(value));
  }
  return value.get_ref<const std::string&>();
}

std::string_view RowColumns::optional_string(std::string_view name) {
  return find(name) == nullptr ? std::string_view() : string(name);
}

const Json* RowColumns::find_nested(std::string_view name) {
  Column* column = column_for(name);
  if (column == nullptr || !column->value.is_string()) return find(name);
  const std::string_view text = without_spaces_around(column->value.get_ref<const std::string&>());
  if (text.empty() || text == "null") return nullptr;
  if (!text.starts_with('[') && !text.starts_with('{')) return &column->value;
  std::optional<Column> cell = parse_cell(text);
  if (!cell) {
    throw InputError(
        "'{}' is {}, which is not valid JSON; write such cells with json.dumps, or save the rows as JSON "
        "Lines",
        excerpt(column->name), describe_value(column->value));
  }
  column->value = std::move(cell->value);
  column->is_cut = cell->is_cut;
  return &column->value;
}

const Json& RowColumns::required_nested(std::string_view name) {
  const Json* value = find_nested(name);
  return value != nullptr ? *value : required(name);
}

void RowColumns::check_whole(std::string_view name) {
  const Column* column = column_for(name);
  if (column != nullptr && column->is_cut) refuse_cut(*column);
}

void RowColumns::refuse_cut(const Column& column) {
  throw InputError(
      "'{}' is nested more than {} deep, or has an object with more than {} keys; fix or remove the row",
      excerpt(column.name), deepest_value, most_keys);
}

void RowColumns::check_names() {
  for (const auto& [ours, theirs] : names_) {
    if (column_for(ours) != nullptr) continue;
    throw InputError(
        "dataset_columns has {0}={1}, but the row has no column '{1}' (it has {2}); name one of those",
        excerpt(ours), excerpt(theirs), describe());
  }
}

std::string RowColumns::describe() const {
  std::string names;
  for (const Column& column : columns_) {
    if (names.size() > 200) return names + ", ...";
    names += fmt::format("{}'{}'{}", names.empty() ? "" : ", ", excerpt(column.name),
                         column.value.is_null() ? " (null)" : "");
  }
  return names.empty() ? "no columns" : names;
}

}  // namespace troupe
