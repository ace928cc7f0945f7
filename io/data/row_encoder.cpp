#include "io/data/row_encoder.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "io/chat/chat_template.hpp"
#include "io/chat/template_files.hpp"
#include "io/data/class_labels.hpp"
#include "io/data/row_formats.hpp"
#include "io/data/turn_end.hpp"
#include "io/data/turns.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

using tokenizer::excerpt;

using Names = std::vector<std::string>;

enum class Content { ids, text, chat };

struct Format {
  std::string words;
  Content content;
  EncodedRow (*encode)(RowColumns&, const RowContext&);
  Names needed;
  Names optional;
  bool (*suits)(RowColumns&, const RowContext&) = nullptr;  // If the names of the columns do not decide.
};

// A completion's text may well be JSON, so only the first column's text counts.
bool holds_turns(RowColumns& row, const RowContext& context) {
  const Json* last = row.find(context.columns.back());
  return looks_like_turns(row.find(context.columns.front())) || (last->is_array() && looks_like_turns(last));
}

bool has_template(RowColumns&, const RowContext& context) {
  return chat::has_template(context.request.model_folder);
}

// A row has the first format that fits. As in TRL, a conversation wins over a text column beside it.
std::vector<Format> causal_formats(const std::string& text_field) {
  using enum Content;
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

std::vector<Format> classifier_formats(const std::string& text_field) {
  std::vector<Format> formats{{"input_ids to classify",
                               Content::ids,
                               encode_ids_to_classify,
                               {"input_ids"},
                               {"label", "labels", "token_type_ids", "attention_mask"}}};
  for (const Names& columns :
       {Names{text_field}, Names{"sentence1", "sentence2"}, Names{"premise", "hypothesis"},
        Names{"question1", "question2"}, Names{"question", "sentence"}, Names{"sentence"}}) {
    formats.push_back({fmt::format("{} to classify", fmt::join(columns, " and ")),
                       Content::text,
                       encode_text_to_classify,
                       columns,
                       {"label", "labels"}});
    if (columns.size() == 1) formats.back().optional.emplace_back("text_pair");
  }
  return formats;
}

bool reads(const Format& format, const std::string& name) {
  return std::ranges::count(format.needed, name) + std::ranges::count(format.optional, name) > 0;
}

void check_names_are_read(const ColumnNames& names, const std::vector<Format>& formats) {
  for (const auto& pair : names) {
    if (std::ranges::any_of(formats, [&](const Format& format) { return reads(format, pair.first); }))
      continue;
    std::vector<std::string> known;
    for (const Format& format : formats)
      known.insert(known.end(), format.needed.begin(), format.needed.end());
    for (const Format& format : formats)
      known.insert(known.end(), format.optional.begin(), format.optional.end());
    std::sort(known.begin(), known.end());
    known.erase(std::unique(known.begin(), known.end()), known.end());
    throw InputError(
        "dataset_columns has {0}={1}, but this model reads no column '{0}'; put troupe's name first and the "
        "file's second, and choose from {2}",
        excerpt(pair.first), excerpt(pair.second), fmt::join(known, ", "));
  }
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

struct RowEncoder::State {
  const DatasetRequest& request;
  const ColumnNames names = parse_column_names(request.columns);
  const std::vector<Format> formats =
      request.classes ? classifier_formats(request.text_field) : causal_formats(request.text_field);
  std::vector<int32_t> end_ids = request.end_ids;
  const Format* format = nullptr;
  std::optional<ClassIds> class_ids;
  std::optional<Tokenizer> tokenizer;
  std::optional<ChatTemplate> chat;

  RowContext context(const Format& chosen) const {
    return {request, chosen.needed, tokenizer ? &*tokenizer : nullptr, chat ? &*chat : nullptr};
  }

  bool fits(const Format& candidate, RowColumns& row) const {
    return std::ranges::all_of(names, [&](const auto& pair) { return reads(candidate, pair.first); }) &&
           std::ranges::all_of(candidate.needed,
                               [&](const std::string& name) { return row.find(name) != nullptr; }) &&
           (candidate.suits == nullptr || candidate.suits(row, context(candidate)));
  }

  void choose_format(RowColumns& row) {
    row.check_names();
    const auto chosen = std::ranges::find_if(formats, [&](const Format& each) { return fits(each, row); });
    if (chosen == formats.end()) refuse_format(row, request);
    format = &*chosen;
    const bool has_masks = format->encode == encode_ids && row.find("assistant_masks") != nullptr;
    if (request.assistant_only_loss && format->content != Content::chat && !has_masks) {
      throw InputError(
          "assistant_only_loss needs conversations, but the rows are read as {}; turn it off, or give "
          "'messages'",
          format->words);
    }
    if (format->content == Content::ids) return;
    tokenizer.emplace(request.model_folder);
    if (format->content == Content::chat) chat.emplace(request.model_folder, tokenizer->special_tokens());
    if (!tokenizer->eos_token()) return;
    const std::vector<int32_t> eos = tokenizer->encode(*tokenizer->eos_token(), false);
    if (eos.size() == 1) end_ids.push_back(eos[0]);
  }

  void check_tokenized(const std::vector<int32_t>& ids) const {
    for (const int32_t id : ids) {
      if (id < request.vocabulary_size) continue;
      throw InputError(
          "the tokenizer gives id {} for '{}', but the model's vocabulary size is {}; use the model's own "
          "tokenizer, or set resize_token_embeddings",
          id, excerpt(tokenizer->token_text(id)), request.vocabulary_size);
    }
  }

  void truncate(EncodedRow& row) const {
    const int64_t longest = tokenizer ? context(*format).longest() : request.max_length;
    for (std::vector<int32_t>* column : {&row.ids, &row.labels, &row.token_types}) {
      if (std::ssize(*column) <= longest) continue;
      column->resize(longest);
      row.truncated = true;
    }
    if (request.positions > 0 && std::ssize(row.ids) > request.positions) {
      throw InputError(
          "the row has {0} tokens, but the model has {1} positions; set max_length to {1} or less",
          row.ids.size(), request.positions);
    }
  }

  // Chat templates put white space after the end token. Without a tokenizer, any one token may be that.
  bool lacks_end(const std::vector<int32_t>& labels) const {
    int64_t passed = 0;
    for (int64_t i = std::ssize(labels) - 1; i > 0; --i) {
      if (labels[i] == ignored_label) continue;
      if (std::ranges::count(end_ids, labels[i]) > 0) return false;
      ++passed;
      if (tokenizer ? !without_spaces_around(tokenizer->decode_continuation({&labels[i], 1})).empty()
                    : passed > 1)
        break;
    }
    return passed > 0;
  }

  EncodedRow encode(RowColumns& row) const {
    EncodedRow encoded = format->encode(row, context(*format));
    if (tokenizer) check_tokenized(encoded.ids);
    truncate(encoded);
    encoded.lacks_end = !end_ids.empty() && lacks_end(encoded.labels);
    if (!class_ids) return encoded;
    if (encoded.ids.empty()) throw InputError("the row has no token to classify; fix or remove it");
    encoded.class_id = class_ids->of(row);
    return encoded;
  }
};

RowEncoder::RowEncoder(const DatasetRequest& request) : state_(new State{request}) {
  check_names_are_read(state_->names, state_->formats);
  if (request.classes) state_->class_ids.emplace(*request.classes);
}

RowEncoder::~RowEncoder() = default;

void RowEncoder::choose_format(const Record& first) {
  at_place_of(first, [&] {
    RowColumns row(first.json, state_->names);
    state_->choose_format(row);
  });
}

EncodedRow RowEncoder::encode(const Record& record) const {
  return at_place_of(record, [&] {
    RowColumns row(record.json, state_->names);
    return state_->encode(row);
  });
}

std::string RowEncoder::format() const { return state_->format->words; }

bool RowEncoder::uses_template() const { return state_->format->content == Content::chat; }

bool RowEncoder::knows_end_token() const { return !state_->class_ids && !state_->end_ids.empty(); }

std::string RowEncoder::advice_on_end_token() const {
  if (uses_template()) {
    const std::optional<int32_t> id = turn_end_id(*state_->chat, *state_->tokenizer);
    return id ? fmt::format("the chat template ends a turn with '{}', so set eos_token to that",
                            excerpt(state_->tokenizer->token_text(*id)))
              : "end the assistant's turns with the end-of-sequence token in the chat template";
  }
  const std::string& field = state_->request.text_field;
  if (state_->format->encode != encode_text || field == "text") return "";
  return fmt::format("--dataset_columns text={} adds one, in the place of dataset_text_field",
                     excerpt(field));
}

}  // namespace troupe
