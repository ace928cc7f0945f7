#include "io/data/formats/row_marks.hpp"

#include <algorithm>
#include <cmath>

#include "config/number.hpp"
#include "io/data/files/data_files.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

using tokenizer::excerpt;

// A table holds numbers and truth values as text.
std::optional<double> number_in(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  if (value.is_number()) return value.get<double>();
  if (!value.is_string() || value.get_ref<const std::string&>().size() > 32) return std::nullopt;
  const std::string word = label_key(value.get_ref<const std::string&>());
  if (word == "true" || word == "false") return word == "true" ? 1 : 0;
  return parse_number(word);
}

std::optional<bool> desirability_in(const Json& value) {
  if (const std::optional<double> number = number_in(value); number == 0 || number == 1) return number == 1;
  if (!value.is_string() || value.get_ref<const std::string&>().size() > 32) return std::nullopt;
  const std::string word = label_key(value.get_ref<const std::string&>());
  if (word == "yes" || word == "good" || word == "desirable") return true;
  if (word == "no" || word == "bad" || word == "undesirable") return false;
  return std::nullopt;
}

bool holds_something(const Json& value) {
  if (!value.is_string()) return !value.empty();
  const std::string_view text = without_spaces_around(value.get_ref<const std::string&>());
  return !text.empty() && text != "[]" && text != "null";
}

bool holds_list(const Json& value) {
  return holds_something(value) &&
         (value.is_array() || (value.is_string() && value.get_ref<const std::string&>().starts_with('[')));
}

// Several documents in one row would attend to each other.
bool joins_documents(RowColumns& row) {
  const Json* lengths = row.find_nested("seq_lengths");
  if (lengths != nullptr && lengths->is_array() && lengths->size() > 1) return true;
  const Json* positions = row.find_nested("position_ids");
  if (positions == nullptr || !positions->is_array()) return false;
  // Padding repeats a position, where a new document counts up from 0 again.
  int64_t starts = 0;
  for (size_t i = 1; i < positions->size(); ++i)
    starts += (*positions)[i - 1] == 0 && (*positions)[i] == 1 ? 1 : 0;
  return starts > 1;
}

// A list of topics is no mask.
bool holds_numbers(const Json& value) {
  if (!holds_list(value)) return false;
  return value.is_array() ? !value[0].is_string()
                          : value.get_ref<const std::string&>().find_first_of("'\"") == std::string::npos;
}

bool has_text(const Json& value, std::string_view text) {
  if (value.is_string()) return value.get_ref<const std::string&>().find(text) != std::string::npos;
  return value.is_structured() &&
         std::ranges::any_of(value, [&](const Json& item) { return has_text(item, text); });
}

// A column that is checked must be in marking_columns(), or a Parquet file would not give it.
class MarkCheck {
 public:
  using Names = std::initializer_list<const char*>;

  MarkCheck(RowColumns& row, const RowFormat& format) : row_(row), format_(format) {}

  void refuse_if(Names names, bool (*test)(const Json&), std::string_view meaning,
                 std::string_view way_out) const {
    for (const char* name : names) {
      const Json* value = row_.find(name);
      if (value != nullptr && !format_.reads(name) && test(*value)) refuse(name, *value, meaning, way_out);
    }
  }

  // Datasets often keep a part of a row in a column of its own as well. `read` is what the format takes of
  // these.
  void refuse_unread(Names names, std::string_view read = {}, bool is_prompt = false) const {
    for (const char* name : names) {
      const Json* value = row_.find(name);
      if (value == nullptr || !holds_something(*value) || !(value->is_string() || value->is_structured()))
        continue;
      const std::string_view text =
          value->is_string() ? std::string_view(value->get_ref<const std::string&>()) : "";
      const std::string_view start = without_spaces_around(text).substr(0, 64);
      const auto repeats = [&](const Column& column) {
        return &column.value != value && has_text(column.value, start);
      };
      if (value->is_string() && (text == read || std::ranges::any_of(row_.columns(), repeats))) continue;
      refuse(
          name, *value, "the model would never see",
          is_prompt
              ? fmt::format(
                    "name it as the prompt, with --dataset_columns user={0} for a chat model, or prompt={0}",
                    excerpt(row_.spelling_of(name)))
              : "put it into the row's text");
    }
  }

 private:
  [[noreturn]] void refuse(const char* name, const Json& value, std::string_view meaning,
                           std::string_view way_out) const {
    throw InputError(
        "'{0}' is {1}, which {2}. If that is not meant, pass --dataset_ignore_columns '{0}'; otherwise {3}",
        excerpt(row_.spelling_of(name)), describe_value(value), meaning, way_out);
  }

  RowColumns& row_;
  const RowFormat& format_;
};

bool is_zero(const Json& value) { return number_in(value) == 0; }
bool is_one(const Json& value) { return number_in(value) == 1; }
bool is_weight(const Json& value) { return number_in(value).value_or(1) != 1 || holds_numbers(value); }

bool has_answer(const RowFormat& format) {
  return format.needed.size() > 1 || format.content == RowContent::chat;
}

void check_unread_text(RowColumns& row, const RowFormat& format, const MarkCheck& check) {
  // Sides that are bare answers would be compared without their question.
  if (format.needed[0] == "chosen") check.refuse_unread({"question", "query", "problem", "input"}, {}, true);
  check.refuse_unread({"system", "system_prompt"}, format.reads("system") ? system_prompt_of(row) : "");
  if (format.needed.size() == 1 && format.content == RowContent::text) return;
  check.refuse_unread({"input", "context"}, format.reads("input") ? alpaca_input_of(row) : "");
  check.refuse_unread({"reasoning", "reasoning_content", "thinking", "documents"});
  check_no_media(row, format);
  if (format.content == RowContent::chat) return;
  check.refuse_if({"tools", "functions", "history"}, holds_something, "only a chat template can show",
                  "give conversations and a chat_template_path");
}

}  // namespace

void check_no_media(RowColumns& row, const RowFormat& format) {
  MarkCheck(row, format)
      .refuse_if({"image", "images", "audio", "audios", "video", "videos", "pixel_values"}, holds_something,
                 "the model would never see, since troupe trains on text alone", "remove such rows");
}

void check_marks(RowColumns& row, const RowFormat& format, const DatasetOptions& options) {
  const MarkCheck check(row, format);
  check.refuse_if({"weight", "sample_weight", "loss_weight", "loss_scale"}, is_weight,
                  "would weigh the row's loss, and all rows weigh the same", "repeat or remove rows instead");
  check.refuse_if({"train", "trainable", "learn", "loss"}, is_zero, "marks the row as not to be learned",
                  "remove such rows");
  check.refuse_if({"kto_tag"}, is_zero, "marks the row as not to be learned",
                  "remove such rows, or learn from them with `troupe kto --dataset_columns label=kto_tag`");
  check.refuse_if({"masked", "ignore"}, is_one, "marks the row as not to be learned", "remove such rows");
  if (options.classes) return;
  if (options.goal == Goal::sft && has_answer(format)) {
    check.refuse_if({"label"}, is_zero, "may mark the answer as a bad one",
                    "remove such rows, or learn from them with `troupe kto`");
  }
  check.refuse_if(
      {"label", "labels", "loss_mask", "label_mask", "completion_mask", "assistant_mask", "assistant_masks"},
      holds_numbers, "says which tokens to learn", "give input_ids and labels");
  if (format.content != RowContent::ids) return check_unread_text(row, format, check);
  if (joins_documents(row)) {
    throw InputError(
        "'seq_lengths' or 'position_ids' joins several documents in the row, which would attend to each "
        "other; give each its own row, and set packing");
  }
}

bool may_be_undesirable(RowColumns& row, const RowFormat& format) {
  const Json* label = has_answer(format) ? row.find("label") : nullptr;
  return label != nullptr && desirability_in(*label) == false;
}

bool read_desirability(RowColumns& row) {
  const Json& label = row.required("label");
  if (const std::optional<bool> is_desirable = desirability_in(label)) return *is_desirable;
  throw InputError(
      "'{}' is {}, but an answer is either desirable or not; write true or false, 1 or 0, or yes or no",
      excerpt(row.spelling_of("label")), describe_value(label));
}

std::optional<double> read_margin(RowColumns& row) {
  const Json* margin = row.find("margin");
  if (margin == nullptr || (margin->is_string() && !holds_something(*margin))) return std::nullopt;
  const std::optional<double> number = margin->is_boolean() ? std::nullopt : number_in(*margin);
  if (number && std::isfinite(static_cast<float>(*number))) return number;
  throw InputError(
      "'{0}' is {1}, where a finite number is needed; fix the row, or pass --dataset_ignore_columns '{0}'",
      excerpt(row.spelling_of("margin")), describe_value(*margin));
}

std::vector<std::string> marking_columns() {
  return {"weight",         "sample_weight",
          "loss_weight",    "loss_scale",
          "train",          "trainable",
          "learn",          "loss",
          "kto_tag",        "masked",
          "ignore",         "label",
          "labels",         "loss_mask",
          "label_mask",     "completion_mask",
          "assistant_mask", "assistant_masks",
          "seq_lengths",    "position_ids",
          "system",         "system_prompt",
          "input",          "context",
          "reasoning",      "reasoning_content",
          "thinking",       "documents",
          "pixel_values",   "image",
          "images",         "audio",
          "audios",         "video",
          "videos",         "tools",
          "functions",      "history",
          "split"};
}

bool is_marked_held_out(RowColumns& row) {
  const Json* split = row.find("split");
  return split != nullptr && split->is_string() && names_held_out_split(split->get_ref<const std::string&>());
}

std::optional<bool> read_message_mark(const std::string& key, const Json& value) {
  const std::string name = name_key(key);
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  if (name == "label" && value.is_boolean()) return value.get<bool>();
  const bool means_off = is_among({"masked", "ignore", "noloss"});
  if (!means_off &&
      !is_among({"weight", "train", "training", "trainable", "learn", "loss", "lossweight", "lossscale",
                 "lossmask", "computeloss", "mask", "traindetail", "trainingdetail"}))
    return std::nullopt;
  if (!holds_something(value)) return std::nullopt;
  const std::optional<double> number = number_in(value);
  // Some tools mask where `mask` is true, and others train there.
  if ((number != 0 && number != 1) || name == "mask") {
    throw InputError(
        R"(has {} as its '{}', but a message is either learned or not; write "weight": 1 or "weight": 0)",
        describe_value(value), excerpt(key));
  }
  return (number == 1) != means_off;
}

}  // namespace troupe
