#include "io/data/row_encoder.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "io/chat/chat_template.hpp"
#include "io/data/class_labels.hpp"
#include "io/data/format_choice.hpp"
#include "io/data/turn_end.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {

using tokenizer::excerpt;

struct RowEncoder::State {
  const DatasetRequest& request;
  const ColumnNames names = parse_column_names(request.columns);
  const FormatChoice choice{request, names};
  std::vector<int32_t> end_ids = request.end_ids;
  const RowFormat* format = nullptr;
  std::optional<ClassIds> class_ids;
  std::optional<Tokenizer> tokenizer;
  std::optional<ChatTemplate> chat;

  RowContext context() const {
    return {request, format->needed, tokenizer ? &*tokenizer : nullptr, chat ? &*chat : nullptr};
  }

  void choose_format(RowColumns& row) {
    format = &choice.of(row);
    const bool has_masks = format->encode == encode_ids && row.find("assistant_masks") != nullptr;
    if (request.assistant_only_loss && format->content != RowContent::chat && !has_masks) {
      throw InputError(
          "assistant_only_loss needs conversations, but the rows are read as {}; turn it off, or give "
          "'messages'",
          format->words);
    }
    if (format->content == RowContent::ids) return;
    tokenizer.emplace(request.model_folder);
    if (format->content == RowContent::chat) chat.emplace(request.model_folder, tokenizer->special_tokens());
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
    const int64_t longest = tokenizer ? context().longest() : request.max_length;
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
    EncodedRow encoded = format->encode(row, context());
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

bool RowEncoder::uses_template() const { return state_->format->content == RowContent::chat; }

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
