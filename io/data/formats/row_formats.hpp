// The formats of rows. Each function gives a row its ids and labels, before truncation, and throws InputError
// without the place.
#pragma once

#include <span>

#include "core/error.hpp"
#include "io/data/dataset.hpp"
#include "io/data/files/record_reader.hpp"
#include "io/data/formats/row_columns.hpp"

namespace troupe {

class ChatTemplate;
class Tokenizer;

struct RowContext {
  const DatasetRequest& request;
  std::span<const std::string> columns;  // That the format needs.
  const Tokenizer* tokenizer = nullptr;  // If it has text.
  const ChatTemplate* chat = nullptr;    // If it has conversations.

  std::span<const int32_t> end_ids;  // All that are known before any row.
  bool ends_turns = false;           // The template ends an answer with a control token.
  bool is_from_format_1 =
      false;  // The first release took the row, so it is not refused for what it would lose.

  // The most tokens that a row of text keeps.
  int64_t longest() const {
    return request.positions > 0 ? std::min(request.positions, request.max_length) : request.max_length;
  }

  // As much of the text as those can come from.
  std::string_view enough_of(std::string_view text) const;

  // Throws InputError if the tokenizer names none.
  const std::string& eos_token() const;
};

// Each is empty if the row has none, under either of its names.
std::string_view system_prompt_of(RowColumns& row);
std::string_view alpaca_input_of(RowColumns& row);

// The records of the request's files.
RecordReader open_records(const DatasetRequest& request);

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

// text_rows.cpp
EncodedRow encode_text(RowColumns& row, const RowContext& context);
EncodedRow encode_prompt_completion(RowColumns& row, const RowContext& context);
EncodedRow encode_plain_alpaca(RowColumns& row, const RowContext& context);
EncodedRow encode_text_to_classify(RowColumns& row, const RowContext& context);

// chat_rows.cpp
EncodedRow encode_messages(RowColumns& row, const RowContext& context);
EncodedRow encode_chat_prompt_completion(RowColumns& row, const RowContext& context);
EncodedRow encode_chat_alpaca(RowColumns& row, const RowContext& context);

}  // namespace troupe
