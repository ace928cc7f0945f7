#include "io/data/formats/format_choice.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "io/chat/template_files.hpp"
#include "io/data/formats/goal_formats.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

using tokenizer::excerpt;

using Names = std::vector<std::string>;

// A completion's text may well be JSON, so only the first column's text counts.
bool holds_turns(RowColumns& row, const RowContext& context) {
  const Json* last = row.find(context.columns.back());
  return looks_like_turns(row.find(context.columns.front())) || (last->is_array() && looks_like_turns(last));
}

// A row has the first format that fits. A column that the user has named wins over all but ids, and otherwise
// a conversation wins over a text column beside it.
std::vector<RowFormat> causal_formats(const std::string& text_field) {
  using enum RowContent;
  const Names for_ids{"labels",         "attention_mask", "completion_mask", "assistant_masks",
                      "assistant_mask", "loss_mask",      "label_mask"};
  const Names for_chat{"system", "system_prompt", "tools", "functions", "chat_template_kwargs"};
  const Names for_alpaca{"input", "context", "system", "system_prompt"};
  Names for_chat_alpaca{"input", "context", "history"};
  for_chat_alpaca.insert(for_chat_alpaca.end(), for_chat.begin(), for_chat.end());
  const Names pair{"prompt", "completion"};
  const Names alpaca{"instruction", "output"};
  std::vector<RowFormat> formats{{"input_ids", ids, encode_ids, {"input_ids"}, for_ids}};
  if (!text_field.empty()) {
    if (text_field != "text")
      formats.push_back({"conversations", chat, encode_messages, {text_field}, for_chat, holds_turns});
    formats.push_back({"text", text, encode_text, {text_field}});
    // Recipes spell out the default, whatever their rows hold.
    if (text_field != "text") return formats;
  }
  formats.insert(
      formats.end(),
      {
          {"conversational prompt and completion", chat, encode_chat_prompt_completion, pair, for_chat,
           holds_turns},
          {"prompt and completion", text, encode_prompt_completion, pair, {"system", "system_prompt"}},
          {"conversations", chat, encode_messages, {"messages"}, for_chat, holds_turns},
          {"conversations", chat, encode_messages, {"conversations"}, for_chat, holds_turns},
          {"text", text, encode_text, {"text"}},
          {"Alpaca rows through the chat template", chat, encode_chat_alpaca, alpaca, for_chat_alpaca,
           has_template},
          {"Alpaca rows in a plain prompt (the model has no chat template)", text, encode_plain_alpaca,
           alpaca, for_alpaca},
          {"user and assistant through the chat template",
           chat,
           encode_user_and_assistant,
           {"user", "assistant"},
           for_chat},
          // Whatever the column holds, so that a fault in it is named.
          {"conversations", chat, encode_messages, {"messages"}, for_chat},
      });
  return formats;
}

// Rows to be completed need no answer. Those that have one are still read as in training.
std::vector<RowFormat> prompt_formats(const std::string& text_field) {
  std::vector<RowFormat> formats = causal_formats(text_field);
  for (RowFormat format : causal_formats(text_field)) {
    if (format.needed.size() == 1) continue;
    format.optional.push_back(format.needed.back());
    format.needed.pop_back();
    formats.push_back(format);
  }
  return formats;
}

std::vector<RowFormat> classifier_formats(const std::string& text_field) {
  std::vector<RowFormat> formats{{"input_ids to classify",
                                  RowContent::ids,
                                  encode_ids_to_classify,
                                  {"input_ids"},
                                  {"label", "labels", "token_type_ids", "attention_mask"}}};
  for (const Names& columns :
       {Names{text_field.empty() ? "text" : text_field}, Names{"sentence1", "sentence2"},
        Names{"premise", "hypothesis"}, Names{"question1", "question2"}, Names{"question", "sentence"},
        Names{"sentence"}}) {
    formats.push_back({fmt::format("{} to classify", fmt::join(columns, " and ")),
                       RowContent::text,
                       encode_text_to_classify,
                       columns,
                       {"label", "labels"}});
    if (columns.size() == 1) formats.back().optional.emplace_back("text_pair");
    if (!text_field.empty() && text_field != "text") break;
  }
  return formats;
}

void check_names_are_read(const ColumnNames& names, const std::vector<RowFormat>& formats, Goal goal) {
  for (const auto& pair : names) {
    if (std::ranges::any_of(formats, [&](const RowFormat& format) { return format.reads(pair.first); }))
      continue;
    std::vector<std::string> known;
    for (const RowFormat& format : formats)
      known.insert(known.end(), format.needed.begin(), format.needed.end());
    for (const RowFormat& format : formats)
      known.insert(known.end(), format.optional.begin(), format.optional.end());
    std::sort(known.begin(), known.end());
    known.erase(std::unique(known.begin(), known.end()), known.end());
    throw InputError(
        "dataset_columns has {0}={1}, but this {3} reads no column '{0}'; put troupe's name first and the "
        "file's second, and choose from {2}",
        excerpt(pair.first), excerpt(pair.second), fmt::join(known, ", "),
        goal == Goal::sft ? "model" : "objective");
  }
}

bool fits(const RowFormat& format, RowColumns& row, const ColumnNames& names, const DatasetRequest& request) {
  return std::ranges::all_of(names, [&](const auto& pair) { return format.reads(pair.first); }) &&
         std::ranges::all_of(format.needed,
                             [&](const std::string& name) { return row.find(name) != nullptr; }) &&
         (format.suits == nullptr || format.suits(row, {request, format.needed}));
}

bool looks_like_message(const Json& value) { return value.contains("role") || value.contains("from"); }

// A guess from the kinds of the row's values, as an example.
std::string suggest_names(const RowColumns& row, const DatasetRequest& request) {
  const bool classifies = request.classes.has_value();
  std::vector<std::string> strings;
  for (const Column& column : row.columns()) {
    const Json& value = column.value;
    if (!classifies && looks_like_turns(&value) && !value.empty() &&
        (value.is_string() || looks_like_message(value[0])))
      return "messages=" + excerpt(column.name);
    const bool is_note = name_key(column.name) == "id" || name_key(column.name) == "label";
    if (value.is_string() && !is_note) strings.push_back(excerpt(column.name));
  }
  if (strings.empty()) return "text=NAME";
  if (!classifies && request.ignores_labels)
    return (chat::has_template(request.model_folder) ? "user=" : "prompt=") + strings[0];
  if (classifies || strings.size() == 1) return "text=" + strings[0];
  // A prompt and a completion would be joined with no template, and no separator.
  if (chat::has_template(request.model_folder))
    return fmt::format("user={} assistant={}", strings[0], strings[1]);
  return fmt::format("prompt={} completion={}", strings[0], strings[1]);
}

[[noreturn]] void refuse_format(RowColumns& row, const DatasetRequest& request) {
  if (request.goal != Goal::sft) refuse_for_goal(row, request);
  if (const std::optional<std::string_view> commands = commands_for_pair(row)) {
    throw InputError(
        "the row has {}, so it is preference data. Fine-tuning cannot learn from a rejected answer; use {}, "
        "or give rows that are all to be imitated",
        row.describe(), *commands);
  }
  for (const Column& column : row.columns()) {
    const Json& value = column.value;
    if (!value.is_array() || value.empty() || !value[0].is_object() || looks_like_message(value[0])) continue;
    throw InputError(
        "the row has {}, and '{}' is a list of objects; if those are the rows, save that list alone, as with "
        "`jq -c '.NAME[]'`",
        row.describe(), excerpt(column.name));
  }
  if (!request.text_field.empty() && request.text_field != "text") {
    throw InputError(
        "dataset_text_field is '{}', but the row has {}; name one of those, and leave out dataset_columns",
        excerpt(request.text_field), row.describe());
  }
  throw InputError(
      "the row has {}, but needs 'text', {}, or 'input_ids'; map its columns to one of these, as in "
      "--dataset_columns {}, or name one with dataset_text_field{}",
      row.describe(),
      request.classes
          ? "a pair such as 'text' and 'text_pair'"
          : "'prompt' and 'completion', 'messages', 'user' and 'assistant', 'instruction' and 'output'",
      suggest_names(row, request),
      !request.classes && has_prompt_column(row) ? ". Prompts without answers are for `troupe grpo`" : "");
}

}  // namespace

bool has_template(RowColumns&, const RowContext& context) {
  return chat::has_template(context.request.model_folder);
}

bool RowFormat::reads(std::string_view column) const {
  return std::ranges::count(needed, column) + std::ranges::count(optional, column) > 0;
}

FormatChoice::FormatChoice(const DatasetRequest& request, const ColumnNames& names)
    : request_(request),
      names_(names),
      formats_(request.goal != Goal::sft ? formats_for(request.goal)
               : request.classes         ? classifier_formats(request.text_field)
               : request.ignores_labels  ? prompt_formats(request.text_field)
                                         : causal_formats(request.text_field)) {
  check_names_are_read(names_, formats_, request.goal);
}

const RowFormat& FormatChoice::of(RowColumns& row) const {
  row.check_names();
  for (const RowFormat& format : formats_) {
    if (fits(format, row, names_, request_)) return format;
  }
  refuse_format(row, request_);
}

}  // namespace troupe
