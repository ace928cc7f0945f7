#include "io/data/formats/class_labels.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "config/number.hpp"
#include "core/error.hpp"
#include "io/data/formats/label_column.hpp"
#include "io/data/formats/value_labels.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

using tokenizer::excerpt;

std::string label_of(RowColumns& row) {
  const Json& value = label_in(row);
  std::string label = label_text(value);
  if (is_label_list(value)) {
    throw InputError(
        "the label is {}, but a row has exactly one class; give a name or a whole number, or set "
        "problem_type to multi_label_classification",
        describe_value(value));
  }
  if (is_blank(label)) throw InputError("the label is empty; give the row a label, or remove it");
  return label;
}

bool is_fraction(const std::string& label) {
  const std::optional<double> number = parse_number(label);
  return number && *number != std::floor(*number);
}

// Nothing for a name. Throws InputError for a number that is no id.
std::optional<int32_t> id_in(const std::string& label) {
  const std::string key = label_key(label);
  if (key == "false" || key == "true") return key == "true" ? 1 : 0;
  const std::optional<double> number = parse_number(label);
  if (!number) return std::nullopt;
  if (is_fraction(label)) {
    throw InputError(
        "the label is {}, which is no class; give each class a name or a whole number, or set problem_type "
        "to regression",
        excerpt(label));
  }
  if (*number < 0 || *number >= most_classes) {
    throw InputError(
        "the label is {}, but the id of a class is from 0 to {}; number the classes from 0 or name them, and "
        "remove rows that have no label, or set problem_type to regression",
        excerpt(label), most_classes - 1);
  }
  return static_cast<int32_t>(*number);
}

// Null unless the record's file names the classes of its labels.
const std::vector<std::string>* stored_classes(RowColumns& row, const Record& record) {
  if (!record.class_names) return nullptr;
  const auto found =
      record.class_names->find(row.spelling_of(row.find("label") != nullptr ? "label" : "labels"));
  return found == record.class_names->end() ? nullptr : &found->second;
}

int32_t stored_id(const std::string& label, const std::vector<std::string>& stored) {
  const std::optional<int32_t> id = id_in(label);
  if (id && *id < std::ssize(stored)) return *id;
  throw InputError("the label is {}, but the file names {} classes; fix or remove the row", excerpt(label),
                   stored.size());
}

struct Label {
  std::string text;
  std::string place;  // Of the first row that has it.
  int64_t rows = 0;
  std::optional<int32_t> id;
};

// Each in the order in which they first appear. Their ids are not filled in.
struct FoundLabels {
  void add(RowColumns& row, const Record& record) {
    if (is_unlabelled(row, record)) return;
    std::string label = label_of(row);
    if (const std::vector<std::string>* names = stored_classes(row, record)) {
      label = (*names)[stored_id(label, *names)];
      if (std::exchange(last_names, record.class_names) != record.class_names) add_stored(*names, record);
    }
    const auto [entry, is_new] = seen.emplace(label, used.size());
    if (is_new) used.push_back({label, record.place()});
    ++used[entry->second].rows;
    if (std::ssize(used) > most_classes)
      throw InputError(
          "the rows so far have more than {} different labels; name the column of labels with "
          "--dataset_columns label=NAME",
          most_classes);
  }

  void add_stored(const std::vector<std::string>& names, const Record& record) {
    for (const std::string& name : names) {
      if (seen_stored.insert(name).second) stored.push_back({name, record.file->string()});
    }
    if (std::ssize(stored) > most_classes)
      throw InputError("the file names more than the limit of {} classes; use other labels", most_classes);
  }

  std::vector<Label> used;    // By the rows.
  std::vector<Label> stored;  // The names in the metadata of Parquet and Arrow files.
  std::map<std::string, size_t> seen;
  std::set<std::string> seen_stored;
  std::shared_ptr<const ClassNames> last_names;
};

// Nothing if the problem is open, and a label is a list, or a fraction that names none of the model's
// classes.
std::optional<FoundLabels> find_labels(const DatasetRequest& request, const ClassIds& known) {
  FoundLabels found;
  const bool has_classes = visit_labelled_rows(request, [&](RowColumns& row, const Record& record) {
    if (!request.problem_type) {
      const Json& value = label_in(row);
      const std::string label = label_text(value);
      if (is_label_list(value) || (is_fraction(label) && !known.named(label))) return false;
    }
    found.add(row, record);
    return true;
  });
  if (!has_classes) return std::nullopt;
  if (found.used.empty()) refuse_all_left_out(request);
  return found;
}

// Of the spellings of one name, the commonest stays, and of equals the first.
std::vector<Label> with_one_spelling(std::vector<Label> labels, const DatasetRequest& request) {
  if (request.continues_format_1) return labels;
  std::ranges::stable_sort(labels, std::greater(), &Label::rows);
  std::map<std::string, std::string> spellings;
  std::vector<Label> kept;
  int names_left = 10;
  for (Label& label : labels) {
    const auto [spelling, is_new] = spellings.emplace(label_key(label.text), label.text);
    if (is_new) {
      kept.push_back(std::move(label));
    } else if (request.on_warning && names_left-- > 0) {
      request.on_warning(
          fmt::format("{}: the label '{}' is taken for '{}'; number the classes if they differ", label.place,
                      excerpt(label.text), excerpt(spelling->second)));
    }
  }
  return kept;
}

// Returns whether all have one. Beside names, true and false are names too.
bool find_ids(std::vector<Label>& labels) {
  for (Label& label : labels) {
    try {
      label.id = id_in(label.text);
    } catch (const InputError& error) {
      throw InputError("{}: {}", label.place, error.what());
    }
  }
  const auto name = std::ranges::find_if(labels, [](const Label& label) { return !label.id; });
  const auto number =
      std::ranges::find_if(labels, [](const Label& label) { return parse_number(label.text).has_value(); });
  if (name != labels.end() && number != labels.end()) {
    throw InputError(
        "{}: the label is the name '{}', but at {} it is the number {}; use names or numbers throughout",
        name->place, excerpt(name->text), number->place, excerpt(number->text));
  }
  return name == labels.end();
}

// pandas saves the ids of classes like that, and people their ratings.
void refuse_whole_floats(const std::vector<Label>& labels) {
  for (const Label& label : labels) {
    if (!parse_number(label.text) || label.text.find_first_of(".eE") == std::string::npos) continue;
    throw InputError(
        "{}: the label is {}, and all are whole, so they could be classes or amounts; set problem_type to "
        "single_label_classification or to regression",
        label.place, excerpt(label.text));
  }
}

[[noreturn]] void refuse_single_class(const Label& label) {
  throw InputError(
      "{}: the label is '{}', and so is every other row's; a classifier needs two classes or more",
      label.place, excerpt(label.text));
}

[[noreturn]] void refuse_for_head(const Label& label, const std::vector<std::string>& model_labels) {
  throw InputError(
      "{}: the label is '{}', but the model's trained head has the {} classes {}; use those names or their "
      "ids, or start a new head with ignore_mismatched_sizes",
      label.place, excerpt(label.text), model_labels.size(), describe_labels(model_labels));
}

Classes numbered_classes(const DatasetRequest& request, const std::vector<Label>& labels,
                         const std::vector<std::string>& model_labels, bool model_has_head) {
  if (!request.problem_type) refuse_whole_floats(labels);
  std::set<int32_t> ids;
  for (const Label& label : labels) {
    if (model_has_head && *label.id >= std::ssize(model_labels)) refuse_for_head(label, model_labels);
    ids.insert(*label.id);
  }
  if (ids.size() == 1 && request.split != Split::held_out) refuse_single_class(labels.front());
  const int64_t count = *ids.rbegin() + 1;
  if (count <= std::ssize(model_labels)) return {model_labels};
  if (std::ssize(ids) < count && request.on_warning) {
    request.on_warning(fmt::format(
        "the largest label in {} is {}, so the head gets {} classes, of which only {} have a row; number the "
        "classes from 0 without gaps",
        request.name(), count - 1, count, ids.size()));
  }
  return {numbered_labels(count)};
}

// A model that knows the stored names keeps its order of them. Otherwise a head's classes go by their ids.
Classes stored_classes_for(const DatasetRequest& request, const std::vector<Label>& labels,
                           const std::vector<Label>& stored, const std::vector<std::string>& model_labels,
                           bool model_has_head) {
  if (labels.size() == 1 && request.split != Split::held_out) refuse_single_class(labels.front());
  std::vector<std::string> names;
  names.reserve(stored.size());
  for (const Label& label : stored) names.push_back(label.text);
  const Classes of_model{model_labels};
  const ClassIds known(of_model, false);
  const auto is_known = [&](const Label& label) { return known.named(label.text).has_value(); };
  const auto unknown = std::ranges::find_if_not(stored, is_known);
  if (unknown == stored.end()) {
    const bool has_same_ids = std::ranges::equal(names, model_labels, {}, label_key, label_key);
    return {.names = model_labels, .labels_are_names = !has_same_ids};
  }
  if (!model_has_head) return {names};
  if (names.size() != model_labels.size() || std::ranges::any_of(stored, is_known))
    refuse_for_head(*unknown, model_labels);
  if (model_labels[0] != "LABEL_0" && request.on_warning) {
    request.on_warning(fmt::format("the classes {} of {} are taken for the model's {}, in that order",
                                   describe_labels(names), request.name(), describe_labels(model_labels)));
  }
  return request.split == Split::held_out ? of_model : Classes{.names = names, .rename_head = true};
}

}  // namespace

Classes find_classes(const DatasetRequest& request, const std::vector<std::string>& model_labels,
                     bool model_has_head) {
  Classes of_model{.names = model_labels, .labels_are_names = true};
  const ClassIds known(of_model, request.continues_format_1);
  std::optional<FoundLabels> found;
  if (request.problem_type.value_or(ProblemType::single_label) == ProblemType::single_label)
    found = find_labels(request, known);
  if (!found) return find_value_labels(request, model_labels, model_has_head);
  std::vector<Label>& labels = found->used;
  if (!found->stored.empty())
    return stored_classes_for(request, labels, found->stored, model_labels, model_has_head);
  std::set<int32_t> ids;
  const auto unknown = std::ranges::find_if(labels, [&](const Label& label) {
    try {
      const std::optional<int32_t> id = known.named(label.text);
      if (id) ids.insert(*id);
      return !id;
    } catch (const InputError& error) {
      throw InputError("{}: {}", label.place, error.what());
    }
  });
  if (unknown != labels.end() && find_ids(labels))
    return numbered_classes(request, labels, model_labels, model_has_head);
  if (request.split != Split::held_out &&
      (labels.size() == 1 || (unknown == labels.end() && ids.size() == 1)))
    refuse_single_class(labels.front());
  if (unknown == labels.end()) return of_model;
  if (model_has_head) refuse_for_head(*unknown, model_labels);
  labels = with_one_spelling(std::move(labels), request);
  if (labels.size() == 1) refuse_single_class(labels.front());
  Classes classes{.labels_are_names = true};
  for (const Label& label : labels) classes.names.push_back(label.text);
  std::sort(classes.names.begin(), classes.names.end());
  return classes;
}

ClassIds::ClassIds(const Classes& classes, bool exactly) : classes_(classes) {
  for (int32_t id = 0; id < std::ssize(classes.names); ++id) {
    by_name_.emplace(classes.names[id], id);
    if (!exactly) by_key_.emplace(label_key(classes.names[id]), id);
  }
}

std::optional<int32_t> ClassIds::named(const std::string& label) const {
  if (const auto exact = by_name_.find(label); exact != by_name_.end()) return exact->second;
  const auto [first, end] = by_key_.equal_range(label_key(label));
  if (first == end) return std::nullopt;
  if (std::next(first) == end) return first->second;
  throw InputError("the label '{}' could be the class '{}' or '{}'; spell it as one of them", excerpt(label),
                   excerpt(classes_.names[first->second]), excerpt(classes_.names[std::next(first)->second]));
}

bool is_unlabelled(RowColumns& row, const Record& record) {
  return record.class_names && label_text(label_in(row)) == "-1" && stored_classes(row, record) != nullptr;
}

int32_t ClassIds::of(RowColumns& row, const Record& record) const {
  std::string label = label_of(row);
  std::optional<int32_t> id;
  if (const std::vector<std::string>* stored = stored_classes(row, record)) {
    const int32_t number = stored_id(label, *stored);
    label = (*stored)[number];
    const auto is_known = [&](const std::string& name) { return named(name).has_value(); };
    if (!classes_.labels_are_names && !is_known(label) && std::ranges::none_of(*stored, is_known))
      id = number;
  } else if (!classes_.labels_are_names) {
    id = id_in(label);
  }
  if (id && *id < std::ssize(classes_.names)) return *id;
  if (const std::optional<int32_t> by_name = id ? std::nullopt : named(label)) return *by_name;
  throw InputError(
      "the label is '{}', but the training rows give the {} classes {}; use one of those{}, or add rows with "
      "this label to the training data",
      excerpt(label), classes_.names.size(), describe_labels(classes_.names),
      classes_.labels_are_names ? " names"
                                : fmt::format(" or an id from 0 to {}", classes_.names.size() - 1));
}

}  // namespace troupe
