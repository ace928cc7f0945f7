#include "io/data/formats/value_labels.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "config/number.hpp"
#include "core/error.hpp"
#include "core/letter_case.hpp"
#include "io/data/formats/label_column.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

using tokenizer::excerpt;

std::optional<double> number_in_label(const std::string& item) {
  if (const std::optional<double> number = parse_number(item)) return number;
  const std::string word = lower_case(item);
  if (word != "true" && word != "false") return std::nullopt;
  return word == "true" ? 1 : 0;
}

bool is_label_id(double number) {
  return number >= 0 && number < most_classes && number == std::floor(number);
}

std::string describe_label(const Json& label) {
  return label.is_array() ? excerpt(label.dump()) : describe_value(label);
}

// The first row of some kind.
struct Sighting {
  void note(const Record& record, const Json& row_label) {
    if (!place.empty()) return;
    place = record.place();
    label = describe_label(row_label);
  }
  explicit operator bool() const { return !place.empty(); }

  std::string place;
  std::string label;
};

// What the training rows' labels have in common.
struct LabelSurvey {
  void add(const Json& label, const Record& record) {
    const std::vector<std::string> items = label_items(label);
    if (!first) length = std::ssize(items);
    first.note(record, label);
    (is_label_list(label) ? list : single).note(record, label);
    if (std::ssize(items) != length) other_length.note(record, label);
    std::set<double> ids;
    for (const std::string& item : items) {
      const std::optional<double> value = number_in_label(item);
      (value ? number : name).note(record, label);
      if (value && (*value < 0 || *value > 1)) no_marks.note(record, label);
      if (value && (!is_label_id(*value) || !ids.insert(*value).second)) no_ids.note(record, label);
      if (!value || is_label_id(*value)) ++rows_with[item];
      if (value) largest = std::max(largest, *value);
    }
    if (std::ssize(items) > most_classes || (name && std::ssize(rows_with) > most_classes))
      throw InputError(
          "the rows so far have more than {} labels; name the column of labels with "
          "--dataset_columns label=NAME",
          most_classes);
  }

  // Whether each row has a number from 0 to 1 for each label.
  bool has_marks() const { return !name && !no_marks && !other_length && length > 0; }

  Sighting first, list, single, other_length, name, number, no_marks, no_ids;
  int64_t length = 0;  // Of the first row's list.
  double largest = 0;
  std::map<std::string, int64_t> rows_with;  // By item that could be a name or an id.
};

ProblemType problem_shown_by(const LabelSurvey& survey) {
  if (!survey.list) return ProblemType::regression;
  if (survey.single) {
    throw InputError(
        "{}: the label is {}, but at {} it is {}; give every row a list or exactly one class, or set "
        "problem_type to multi_label_classification",
        survey.list.place, survey.list.label, survey.single.place, survey.single.label);
  }
  if (survey.name || survey.other_length || (survey.has_marks() && survey.length > 1))
    return ProblemType::multi_label;
  const Sighting& row = survey.no_marks ? survey.no_marks : survey.first;
  throw InputError(
      "{}: the label is {}, and all lists are as long, so they could hold amounts or labels; set "
      "problem_type "
      "to regression or to multi_label_classification",
      row.place, row.label);
}

std::vector<std::string> names_of_outputs(const Sighting& row, int64_t count,
                                          const std::vector<std::string>& model_labels, bool model_has_head) {
  if (count == std::ssize(model_labels)) return model_labels;
  if (!model_has_head) return numbered_labels(count);
  throw InputError(
      "{}: the label is {}, so the rows need a head with {} scores, but the model's trained head has {}; "
      "start "
      "a new head with ignore_mismatched_sizes, or set another problem_type",
      row.place, row.label, count, model_labels.size());
}

Classes regression_outputs(const LabelSurvey& survey, const std::vector<std::string>& model_labels,
                           bool model_has_head) {
  if (survey.name || survey.length == 0) {
    const Sighting& row = survey.name ? survey.name : survey.first;
    throw InputError(
        "{}: the label is {}, but regression needs numbers; fix the row, or set another problem_type",
        row.place, row.label);
  }
  return {.names = names_of_outputs(survey.first, survey.length, model_labels, model_has_head),
          .problem = ProblemType::regression};
}

// Of the spellings of one name, the commonest stays.
std::vector<std::string> commonest_spellings(const std::map<std::string, int64_t>& rows_with) {
  std::map<std::string, std::string> by_key;
  for (const auto& [name, rows] : rows_with) {
    std::string& kept = by_key.emplace(label_key(name), name).first->second;
    if (rows > rows_with.at(kept)) kept = name;
  }
  std::vector<std::string> names;
  names.reserve(by_key.size());
  for (const auto& entry : by_key) names.push_back(entry.second);
  std::ranges::sort(names);
  return names;
}

Classes several_labels(const LabelSurvey& survey, const std::vector<std::string>& model_labels,
                       bool model_has_head) {
  Classes classes{.names = model_labels, .problem = ProblemType::multi_label};
  // One 0 or 1 a row is an id only for a head with several labels.
  if (survey.has_marks() &&
      (survey.length > 1 || !model_has_head || survey.no_ids || model_labels.size() == 1)) {
    classes.names = names_of_outputs(survey.first, survey.length, model_labels, model_has_head);
    return classes;
  }
  if (!survey.name && !survey.number && !model_has_head)
    throw InputError("{}: the row has no label, and neither has any other; give other rows",
                     survey.first.place);
  if (survey.no_ids && !survey.name) {
    throw InputError(
        "{}: the label is {}, but a list must hold names, different ids, or one number from 0 to 1 for each "
        "label; fix the rows, or set problem_type to regression",
        survey.no_ids.place, survey.no_ids.label);
  }
  const ClassIds known(classes, false);
  const auto unknown =
      std::ranges::find_if(survey.rows_with, [&](const auto& entry) { return !known.named(entry.first); });
  classes.labels_are_names = unknown == survey.rows_with.end() || survey.name;
  if (unknown == survey.rows_with.end()) return classes;
  if (!survey.name) {
    classes.lists_hold_ids = true;
    const int64_t count = static_cast<int64_t>(survey.largest) + 1;
    if (count > std::ssize(model_labels))
      classes.names = names_of_outputs(survey.no_marks ? survey.no_marks : survey.number, count, model_labels,
                                       model_has_head);
    return classes;
  }
  if (survey.number) {
    throw InputError("{}: the label is {}, but at {} it is {}; use names or numbers throughout",
                     survey.name.place, survey.name.label, survey.number.place, survey.number.label);
  }
  if (model_has_head) {
    throw InputError(
        "{}: the rows have names such as '{}', but the model's trained head has the {} labels {}; use those, "
        "or "
        "start a new head with ignore_mismatched_sizes",
        survey.name.place, excerpt(unknown->first), model_labels.size(), describe_labels(model_labels));
  }
  classes.names = commonest_spellings(survey.rows_with);
  return classes;
}

int64_t label_id_of(const std::string& item, const Classes& classes, const ClassIds& ids) {
  const std::optional<double> number = classes.lists_hold_ids ? number_in_label(item) : std::nullopt;
  if (number && is_label_id(*number) && *number < static_cast<double>(classes.names.size()))
    return static_cast<int64_t>(*number);
  if (const std::optional<int32_t> id = ids.named(item)) return *id;
  throw InputError(
      "the row has the label '{}', but the model has the {} labels {}; use those, or add rows with this "
      "label to "
      "the training data",
      excerpt(item), classes.names.size(), describe_labels(classes.names));
}

}  // namespace

Classes find_value_labels(const DatasetRequest& request, const std::vector<std::string>& model_labels,
                          bool model_has_head) {
  LabelSurvey survey;
  visit_labelled_rows(request, [&](RowColumns& row, const Record& record) {
    if (!is_unlabelled(row, record)) survey.add(label_in(row), record);
    return true;
  });
  if (!survey.first) refuse_all_left_out(request);
  const ProblemType problem = request.problem_type ? *request.problem_type : problem_shown_by(survey);
  return problem == ProblemType::regression ? regression_outputs(survey, model_labels, model_has_head)
                                            : several_labels(survey, model_labels, model_has_head);
}

std::vector<float> values_of(RowColumns& row, const Classes& classes, const ClassIds& ids) {
  const Json& label = label_in(row);
  const std::vector<std::string> items = label_items(label);
  const bool has_labels = classes.problem == ProblemType::multi_label;
  std::vector<float> values(classes.names.size());
  if (has_labels &&
      (classes.labels_are_names || classes.lists_hold_ids || items.empty() || !number_in_label(items[0]))) {
    for (const std::string& item : items) values[label_id_of(item, classes, ids)] = 1;
    return values;
  }
  const double least = has_labels ? 0 : std::numeric_limits<float>::lowest();
  const double most = has_labels ? 1 : std::numeric_limits<float>::max();
  const auto suits = [&](const std::string& item) {
    const std::optional<double> number = number_in_label(item);
    return number && *number >= least && *number <= most;
  };
  if (items.size() != values.size() || !std::ranges::all_of(items, suits)) {
    throw InputError(
        "the label is {}, but problem_type is {}, and each row needs {} number{}{}; fix or remove the row",
        describe_label(label), name_of(classes.problem), values.size(), values.size() > 1 ? "s" : "",
        has_labels ? " from 0 to 1, or names" : "");
  }
  std::ranges::transform(items, values.begin(),
                         [](const std::string& item) { return static_cast<float>(*number_in_label(item)); });
  return values;
}

}  // namespace troupe
