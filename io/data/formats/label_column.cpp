#include "io/data/formats/label_column.hpp"

#include <algorithm>

#include "io/data/formats/row_formats.hpp"
#include "io/data/formats/row_marks.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

bool is_call_on_list(std::string_view text) {
  return text.starts_with("tensor(") || text.starts_with("array(");
}

bool is_between(std::string_view text, char open, char close) {
  return text.starts_with(open) && text.ends_with(close);
}

bool is_printed_list(std::string_view text) {
  if (is_call_on_list(text)) return true;
  if (is_between(text, '[', ']'))
    return text == "[]" || text.find_first_of(" ,'\"0123456789") != std::string_view::npos;
  return (is_between(text, '(', ')') || is_between(text, '{', '}')) &&
         text.find_first_of(",'\"") != std::string_view::npos;
}

[[noreturn]] void refuse_label_list(const Json& label) {
  throw InputError("the label is {}, which is no flat list of names or of numbers; fix or remove the row",
                   describe_value(label));
}

// Items may be in quotes. Others end at a comma, and in NumPy's lists, which have none, at white space.
std::vector<std::string> printed_items(std::string_view text, bool is_in_brackets, const Json& label) {
  const char* ends = is_in_brackets && text.find(',') == std::string_view::npos ? " \t\r\n" : ",";
  std::vector<std::string> items;
  for (size_t next = 0; (next = text.find_first_not_of(", \t\r\n", next)) != std::string_view::npos;) {
    const char first = text[next];
    if (first == '[' || first == '{') refuse_label_list(label);
    if (first != '\'' && first != '"') {
      const std::string_view item = text.substr(next, text.find_first_of(ends, next) - next);
      items.emplace_back(without_spaces_around(item));
      next += item.size();
      continue;
    }
    std::string item;
    for (++next; next < text.size() && text[next] != first; ++next) {
      if (text[next] == '\\' && next + 1 < text.size()) ++next;
      item += text[next];
    }
    if (next++ == text.size()) refuse_label_list(label);
    items.emplace_back(without_spaces_around(item));
  }
  return items;
}

std::vector<std::string> listed_items(const Json& list) {
  if (!list.is_array()) refuse_label_list(list);
  std::vector<std::string> items;
  for (const Json& item : list) items.push_back(label_text(item));
  return items;
}

std::vector<std::string> items_in_text(const Json& label) {
  const std::string whole = label_text(label);
  if (is_blank(whole))
    throw InputError("the label is empty; give the row a label, or [] if several are allowed, or remove it");
  std::string_view text = whole;
  if (is_call_on_list(text)) {
    const size_t open = text.find('[');
    const size_t close = text.rfind(']');
    if (close == std::string_view::npos || open > close) refuse_label_list(label);
    text = text.substr(open, close - open + 1);
  }
  if (!is_between(text, '[', ']') && !is_printed_list(text)) return printed_items(text, false, label);
  if (const std::optional<Column> cell = parse_cell(text)) return listed_items(cell->value);
  return printed_items(text.substr(1, text.size() - 2), true, label);
}

}  // namespace

const Json& label_in(RowColumns& row) {
  const Json* value = row.find("label");
  if (value == nullptr) value = row.find("labels");
  if (value == nullptr) {
    throw InputError(
        "the row has {}, but a classifier needs 'label'; give every row one, or name the column with "
        "--dataset_columns label=NAME",
        row.describe());
  }
  return *value;
}

std::string label_text(const Json& label) {
  if (label.is_string()) return std::string(without_spaces_around(label.get_ref<const std::string&>()));
  return label.is_number() || label.is_boolean() ? label.dump() : "";
}

bool is_label_list(const Json& label) {
  return label.is_structured() || (label.is_string() && is_printed_list(label_text(label)));
}

std::vector<std::string> label_items(const Json& label) {
  std::vector<std::string> items = label.is_structured() ? listed_items(label) : items_in_text(label);
  if (std::ranges::any_of(items, is_blank)) refuse_label_list(label);
  return items;
}

bool visit_labelled_rows(const DatasetRequest& request,
                         const std::function<bool(RowColumns&, const Record&)>& visit) {
  for (const DataSource& source : request.sources) {
    const ColumnChoice columns = ColumnChoice::of(request, source);
    SourceRecords records(request, source, columns);
    const bool leaves_out =
        !request.continues_format_1 && request.split == Split::training && !source.is_test_split;
    // The first record has all columns, for a message to list.
    at_place_of(records.first(), [&] {
      RowColumns first(records.first().json, columns);
      first.check_names();
      if (!leaves_out || !is_marked_held_out(first)) label_in(first);
    });
    records.read_only({"label", "labels", "split"});
    while (const std::optional<Record> record = records.next()) {
      const bool goes_on = at_place_of(*record, [&] {
        RowColumns row(record->json, columns);
        return (leaves_out && is_marked_held_out(row)) || visit(row, *record);
      });
      if (!goes_on) return false;
      if (records.rows_passed() % 4096 == 0 && request.on_progress)
        request.on_progress(records.bytes_done(), records.bytes_total());
    }
    if (request.on_progress) request.on_progress(records.bytes_total(), records.bytes_total());
  }
  return true;
}

void refuse_all_left_out(const DatasetRequest& request) {
  throw InputError(
      "a weight, the 'split' column or the label -1 leaves every row of {} out; give other rows or another "
      "split",
      request.name());
}

std::vector<std::string> numbered_labels(int64_t count) {
  std::vector<std::string> names(count);
  for (int64_t id = 0; id < count; ++id) names[id] = fmt::format("LABEL_{}", id);
  return names;
}

std::string describe_labels(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) {
    if (text.size() > 200) return text + ", ...";
    text += fmt::format("{}'{}'", text.empty() ? "" : ", ", tokenizer::excerpt(name));
  }
  return text;
}

}  // namespace troupe
