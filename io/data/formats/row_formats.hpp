// The row formats. Each gives a row's ids and labels before truncation, or an InputError without file:line.
#pragma once

#include <algorithm>
#include <span>

#include "core/error.hpp"
#include "io/data/dataset.hpp"
#include "io/data/files/record_reader.hpp"
#include "io/data/formats/turns.hpp"

namespace troupe {

class ChatTemplate;
class Tokenizer;

struct RowContext {
  const DatasetRequest& request;
  std::span<const std::string> columns;  // The columns that the format needs.
  const Tokenizer* tokenizer = nullptr;  // Set if the format has text.
  const ChatTemplate* chat = nullptr;    // Set if the format has conversations.

  std::span<const int32_t> end_ids;  // All that are known before any row.
  bool ends_turns = false;           // The template ends an answer with a control token.
  bool is_from_format_1 =
      false;  // The first release took the row, so it is not refused for what it would lose.

  // The most tokens that a row of text keeps.
  int64_t longest() const {
    return request.positions > 0 ? std::min(request.positions, request.max_length) : request.max_length;
  }

  // The part of the text that the row's kept tokens can come from.
  std::string_view enough_of(std::string_view text) const;
  Shortener shortener() const;

  std::string with_eos(std::string_view text) const;

  // With the special tokens that the tokenizer adds.
  std::vector<int32_t> tokenize(std::string_view text) const;

  // A column that holds the row's answer, which prediction does not read.
  std::string_view answer_in(RowColumns& row, std::string_view column) const {
    return request.ignores_labels ? std::string_view() : std::string_view(row.string(column));
  }

  // Throws InputError if the tokenizer names none.
  const std::string& eos_token() const;
};

// Each returns an empty string if the row lacks the column under both of its names.
std::string_view system_prompt_of(RowColumns& row);
std::string_view alpaca_input_of(RowColumns& row);

// Takes the labels off the tokens that the prompt alone begins with too.
inline void mask_shared_start(EncodedRow& row, const std::vector<int32_t>& prompt_ids) {
  std::fill_n(row.labels.begin(), std::ranges::mismatch(row.ids, prompt_ids).in1 - row.ids.begin(),
              ignored_label);
}

template <class Action>
auto at_place_of(const Record& record, Action action) {
  try {
    return action();
  } catch (const InputError& error) {
    throw InputError("{}: {}", record.place(), error.what());
  }
}

// token_rows.cpp
EncodedRow encode_ids(RowColumns& row, const RowContext& context);
EncodedRow encode_ids_to_classify(RowColumns& row, const RowContext& context);
EncodedRow encode_id_pair(RowColumns& row, const RowContext& context);

// text_rows.cpp
std::string with_system_prompt(RowColumns& row, std::string text, const RowContext& context);
// From the format's first column, which is `prompt` or `instruction`.
std::string plain_prompt_of(RowColumns& row, const RowContext& context);
EncodedRow encode_text(RowColumns& row, const RowContext& context);
EncodedRow encode_prompt_completion(RowColumns& row, const RowContext& context);
EncodedRow encode_plain_alpaca(RowColumns& row, const RowContext& context);
EncodedRow encode_text_to_classify(RowColumns& row, const RowContext& context);

// chat_rows.cpp
EncodedRow encode_messages(RowColumns& row, const RowContext& context);
EncodedRow encode_chat_prompt_completion(RowColumns& row, const RowContext& context);
EncodedRow encode_chat_alpaca(RowColumns& row, const RowContext& context);
EncodedRow encode_user_and_assistant(RowColumns& row, const RowContext& context);
// From the format's first column. A string is the user's turn, and `messages` lose their last answers.
Turns prompt_turns_of(RowColumns& row, const RowContext& context);
// Its labels start at the first token that the turns before the last `answer_turns` do not give alone. With
// no such turn, it has no labels.
EncodedRow encode_answered_turns(Turns turns, size_t answer_turns, RowColumns& row,
                                 const RowContext& context);
// With the generation prompt. The turns gain the row's system prompt.
std::vector<int32_t> encode_prompt_turns(Turns& turns, RowColumns& row, const RowContext& context);

// answer_rows.cpp: pairs, and answers with a label. The format's columns are the prompt's, if it has one,
// then the answers', then any label.
EncodedRow encode_text_answers(RowColumns& row, const RowContext& context);
EncodedRow encode_chat_answers(RowColumns& row, const RowContext& context);

// prompt_rows.cpp: prompts for GRPO, with their notes.
EncodedRow encode_text_prompt(RowColumns& row, const RowContext& context);
EncodedRow encode_chat_prompt(RowColumns& row, const RowContext& context);

}  // namespace troupe
