// The formats of rows. Each function gives a row the ids and labels that TRL's SFTTrainer or transformers'
// Trainer would, before truncation, and throws InputError without the place.
#pragma once

#include <span>

#include "core/error.hpp"
#include "io/data/dataset.hpp"
#include "io/data/record_reader.hpp"
#include "io/data/row_columns.hpp"

namespace troupe {

class ChatTemplate;
class Tokenizer;

struct RowContext {
  const DatasetRequest& request;
  std::span<const std::string> columns;  // That the format needs.
  const Tokenizer* tokenizer = nullptr;  // If it has text.
  const ChatTemplate* chat = nullptr;    // If it has conversations.

  // The most tokens that a row of text keeps.
  int64_t longest() const {
    return request.positions > 0 ? std::min(request.positions, request.max_length) : request.max_length;
  }
};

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
EncodedRow encode_share_gpt(RowColumns& row, const RowContext& context);
EncodedRow encode_chat_prompt_completion(RowColumns& row, const RowContext& context);
EncodedRow encode_chat_alpaca(RowColumns& row, const RowContext& context);

}  // namespace troupe
