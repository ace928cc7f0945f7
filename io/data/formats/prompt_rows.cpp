// Prompts for GRPO. Each has a note with the row's columns, for the reward functions.
#include <algorithm>
#include <array>

#include "io/data/formats/row_formats.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

// Reward functions get these beside the columns.
constexpr auto reward_keywords = std::to_array<std::string_view>(
    {"prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric"});

std::string note_for(Json prompt, RowColumns& row, const RowContext& context) {
  const std::string_view source = row.spelling_of(context.columns[0]);
  Json note = Json::object();
  note["prompt"] = std::move(prompt);
  if (row.columns().size() > most_keys)
    throw InputError("the row has more than {} columns; remove those that no reward function needs",
                     most_keys);
  for (const Column& column : row.columns()) {
    const bool is_keyword = std::ranges::count(reward_keywords, column.name) > 0;
    if (column.name == "prompt" || (column.name == source && (is_keyword || name_key(source) == "prompt")))
      continue;
    if (is_keyword) {
      throw InputError(
          "the row has a column '{0}', but reward functions get another argument of that name; rename the "
          "column, or pass --dataset_ignore_columns {0}",
          column.name);
    }
    if (column.is_cut) RowColumns::refuse_cut(column);
    note[column.name] = column.value;
  }
  return note.dump();
}

}  // namespace

EncodedRow encode_text_prompt(RowColumns& row, const RowContext& context) {
  const std::string prompt = plain_prompt_of(row, context);
  return {.ids = context.tokenize(prompt), .note = note_for(prompt, row, context)};
}

EncodedRow encode_chat_prompt(RowColumns& row, const RowContext& context) {
  Turns turns = prompt_turns_of(row, context);
  std::vector<int32_t> ids = encode_prompt_turns(turns, row, context);
  return {.ids = std::move(ids), .note = note_for(std::move(turns.messages), row, context)};
}

}  // namespace troupe
