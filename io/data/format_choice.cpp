#include "io/data/format_choice.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "io/chat/template_files.hpp"
#include "io/data/turns.hpp"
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

bool has_template(RowColumns&, const RowContext& context) {
  return chat::has_template(context.request.model_folder);
}

// A row has the first format that fits. As in TRL, a conversation wins over a text column beside it.
std::vector<RowFormat> causal_formats(const std::string& text_field) {
  using enum RowContent;
  const Names for_ids{"labels", "attention_mask", "completion_mask", "assistant_masks"};
  const Names for_chat{"tools", "chat_template_kwargs"};
  const Names for_share_gpt{"system", "tools", "chat_template_kwargs"};
  const Names for_alpaca{"input", "system", "history", "tools", "chat_template_kwargs"};
  const Names pair{"prompt", "completion"};
  const Names alpaca{"instruction", "output"};
  return {
      {"input_ids", ids, encode_ids, {"input_ids"}, for_ids},
      {"conversational prompt and completion", chat, encode_chat_prompt_completion, pair, for_chat,
       holds_turns},
      {"prompt and completion", text, encode_prompt_completion, pair},
      {"conversations", chat, encode_messages, {"messages"}, for_chat, holds_turns},
      {"conversations", chat, encode_share_gpt, {"conversations"}, for_share_gpt, holds_turns},
      {"text", text, encode_text, {text_field}},
      {"Alpaca rows through the chat template", chat, encode_chat_alpaca, alpaca, for_alpaca, has_template},
      {"Alpaca rows in a plain prompt (the model has no chat template)", text, encode_plain_alpaca, alpaca,
       for_alpaca},
      // Whatever the column holds, so that a fault in it is named.
      {"conversations", chat, encode_messages, {"messages"}, for_chat},
  };
}

std::vector<RowFormat> classifier_formats(const std::string& text_field) {
  std::vector<RowFormat> formats{{"input_ids to classify",
                                  RowContent::ids,
                                  encode_ids_to_classify,
                                  {"input_ids"},
                                  {"label", "labels", "token_type_ids", "attention_mask"}}};
  for (const Names& columns :
       {Names{text_field}, Names{"sentence1", "sentence2"}, Names{"premise", "hypothesis"},
        Names{"question1", "question2"}, Names{"question", "sentence"}, Names{"sentence"}}) {
    formats.push_back({fmt::format("{} to classify", fmt::join(columns, " and ")),
                       RowContent::text,
                       encode_text_to_classify,
                       columns,
                       {"label", "labels"}});
    if (columns.size() == 1) formats.back().optional.emplace_back("text_pair");
  }
  return formats;
}

bool reads(const RowFormat& format, const std::string& name) {
  return std::ranges::count(format.needed, name) + std::ranges::count(format.optional, name) > 0;
}

void check_names_are_read(const ColumnNames& names, const std::vector<RowFormat>& formats) {
  for (const auto& pair : names) {
    if (std::ranges::any_of(formats, [&](const RowFormat& format) { return reads(format, pair.first); }))
      continue;
    std::vector<std::string> known;
    for (const RowFormat& format : formats)
      known.insert(known.end(), format.needed.begin(), format.needed.end());
    for (const RowFormat& format : formats)
      known.insert(known.end(), format.optional.begin(), format.optional.end());
    std::sort(known.begin(), known.end());
    known.erase(std::unique(known.begin(), known.end()), known.end());
    throw InputError(
        "dataset_columns has {0}={1}, but this model reads no column '{0}'; put troupe's name first and the "
        "file's second, and choose from {2}",
        excerpt(pair.first), excerpt(pair.second), fmt::join(known, ", "));
  }
}

bool fits(const RowFormat& format, RowColumns& row, const ColumnNames& names, const DatasetRequest& request) {
  return std::ranges::all_of(names, [&](const auto& pair) { return reads(format, pair.first); }) &&
         std::ranges::all_of(format.needed,
                             [&](const std::string& name) { return row.find(name) != nullptr; }) &&
         (format.suits == nullptr || format.suits(row, {request, format.needed}));
}

// A guess from the kinds of the row's values, as an example.
std::string suggest_names(const RowColumns& row, bool classifies) {
  std::vector<std::string> strings;
  for (const Column& column : row.columns()) {
    const Json& value = column.value;
    if (!classifies && looks_like_turns(&value) && !value.empty() &&
        (value.is_string() || value[0].contains("role") || value[0].contains("from")))
      return "messages=" + excerpt(column.name);
    const bool is_aside = equal_but_for_case(column.name, "id") || equal_but_for_case(column.name, "label");
    if (value.is_string() && !is_aside) strings.push_back(excerpt(column.name));
  }
  if (strings.empty()) return "text=NAME";
  if (classifies || strings.size() == 1) return "text=" + strings[0];
  return fmt::format("prompt={} completion={}", strings[0], strings[1]);
}

[[noreturn]] void refuse_format(const RowColumns& row, const DatasetRequest& request) {
  throw InputError(
      "the row has {}, but needs '{}', {}, or 'input_ids'; map its columns to one of these, as in "
      "--dataset_columns {}, or name one with dataset_text_field",
      row.describe(), excerpt(request.text_field),
      request.classes ? "a pair such as 'text' and 'text_pair'"
                      : "'prompt' and 'completion', 'messages', 'instruction' and 'output'",
      suggest_names(row, request.classes.has_value()));
}

}  // namespace

FormatChoice::FormatChoice(const DatasetRequest& request, const ColumnNames& names)
    : request_(request),
      names_(names),
      formats_(request.classes ? classifier_formats(request.text_field)
                               : causal_formats(request.text_field)) {
  check_names_are_read(names_, formats_);
}

const RowFormat& FormatChoice::of(RowColumns& row) const {
  row.check_names();
  for (const RowFormat& format : formats_) {
    if (fits(format, row, names_, request_)) return format;
  }
  refuse_format(row, request_);
}

}  // namespace troupe
