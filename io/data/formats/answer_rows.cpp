// Rows whose answers are judged and not imitated: pairs, and answers with a label.
#include <algorithm>

#include "io/data/formats/row_formats.hpp"
#include "io/data/formats/row_marks.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

struct AnswerColumns {
  explicit AnswerColumns(const RowContext& context)
      : answers(context.columns.back() == "label" ? context.columns.last(2).first(1)
                                                  : context.columns.last(2)),
        has_prompt(context.columns.size() == 3) {}

  std::span<const std::string> answers;
  bool has_prompt;  // Otherwise the answers' columns hold it too.
};

// The first side takes the second, and under KTO each takes its label.
EncodedRow row_of_sides(std::vector<EncodedRow> sides, RowColumns& row, const RowContext& context) {
  if (context.request.goal == Goal::kto) {
    sides.back().is_desirable = false;
    sides.front().is_desirable = sides.size() == 2 || read_desirability(row);
  }
  if (sides.size() == 2) sides[0].rejected.push_back(std::move(sides[1]));
  return std::move(sides[0]);
}

// As TRL finds it: what both begin with, less a final space. Neither side is left with nothing.
size_t implicit_prompt_bytes(std::string_view chosen, std::string_view rejected) {
  const size_t shorter = std::min(chosen.size(), rejected.size());
  size_t shared = std::ranges::mismatch(chosen, rejected).in1 - chosen.begin();
  if (shorter == 0) return 0;
  const bool diverge = shared < shorter;
  if (!diverge) --shared;
  while (shared > 0 && (chosen[shared] & 0xC0) == 0x80) --shared;  // To the start of a character.
  return diverge && shared > 0 && chosen[shared - 1] == ' ' ? shared - 1 : shared;
}

size_t implicit_prompt_turns(const Json& chosen, const Json& rejected) {
  size_t shared = 0;
  while (shared + 1 < std::min(chosen.size(), rejected.size()) && chosen[shared] == rejected[shared])
    ++shared;
  return shared;
}

void check_prompt_is_repeated(RowColumns& row, const std::string& name, const Turns& conversation) {
  const std::string_view start = without_spaces_around(row.string(name)).substr(0, 64);
  const bool is_repeated = std::ranges::any_of(conversation.messages, [&](const Json& message) {
    const auto content = message.find("content");
    return content != message.end() && content->is_string() &&
           content->get_ref<const std::string&>().find(start) != std::string::npos;
  });
  if (is_repeated) return;
  throw InputError(
      "the answers are whole conversations, and no message has the text of '{0}', so the model would never "
      "see it; put it into them, or pass --dataset_ignore_columns '{0}'",
      tokenizer::excerpt(row.spelling_of(name)));
}

// Makes each side a whole conversation. Returns how many turns are the prompt, if the row says so.
std::optional<size_t> put_prompt_first(std::vector<Turns>& sides, RowColumns& row,
                                       const RowContext& context) {
  const std::string& name = context.columns[0];
  if (const Json& given = row.required(name);
      given.is_string() && !looks_like_turns(&given) && std::ranges::all_of(sides, opens_conversation)) {
    check_prompt_is_repeated(row, name, sides[0]);
    return std::nullopt;
  }
  const Turns prompt = prompt_turns_of(row, context);
  const size_t turns = prompt.messages.size();
  for (Turns& side : sides) {
    if (side.messages.size() > turns &&
        std::equal(prompt.messages.begin(), prompt.messages.end(), side.messages.begin()))
      continue;
    side.messages.insert(side.messages.begin(), prompt.messages.begin(), prompt.messages.end());
    side.learned.insert(side.learned.begin(), prompt.learned.begin(), prompt.learned.end());
  }
  return turns;
}

// An answer counts as a whole, so no part of one that is to become likelier can be left out.
void check_answer_is_learned(const Turns& side, size_t prompt_turns, std::string_view name) {
  for (size_t turn = prompt_turns; turn < side.learned.size(); ++turn) {
    if (side.learned[turn] != false || side.messages[turn]["role"] != "assistant") continue;
    throw InputError(
        "'{}' marks its answer as not to be learned, yet the row favours it; remove the mark or the row",
        tokenizer::excerpt(name));
  }
}

}  // namespace

EncodedRow encode_text_answers(RowColumns& row, const RowContext& context) {
  const AnswerColumns columns(context);
  const bool is_scored = context.request.goal == Goal::reward;
  std::vector<std::string> answers;
  for (const std::string& name : columns.answers)
    answers.push_back(columns.has_prompt ? row.string(name)
                                         : with_system_prompt(row, row.string(name), context));
  std::string prompt;
  if (columns.has_prompt) {
    prompt = plain_prompt_of(row, context);
  } else if (!is_scored) {
    const size_t bytes = implicit_prompt_bytes(answers[0], answers[1]);
    prompt = context.enough_of(std::string_view(answers[0]).substr(0, bytes));
    for (std::string& answer : answers) answer.erase(0, bytes);
  }
  // An encoder such as BERT has no such token, and needs none.
  const bool ends = context.tokenizer->eos_token() || !is_scored || context.request.scoring.scores_last_token;
  const std::vector<int32_t> prompt_ids = is_scored ? std::vector<int32_t>() : context.tokenize(prompt);
  std::vector<EncodedRow> sides;
  for (const std::string& answer : answers) {
    const std::vector<int32_t> ids =
        context.tokenize(prompt + (ends ? context.with_eos(answer) : std::string(context.enough_of(answer))));
    sides.push_back({.ids = ids, .labels = ids});
    mask_shared_start(sides.back(), prompt_ids);
  }
  return row_of_sides(std::move(sides), row, context);
}

EncodedRow encode_chat_answers(RowColumns& row, const RowContext& context) {
  const AnswerColumns columns(context);
  const bool is_scored = context.request.goal == Goal::reward;
  std::vector<Turns> conversations;
  for (const std::string& name : columns.answers)
    read_answer(row, name, context.shortener(), conversations.emplace_back());
  const std::optional<size_t> given =
      columns.has_prompt ? put_prompt_first(conversations, row, context) : std::nullopt;
  const size_t prompt_turns =
      given.value_or(implicit_prompt_turns(conversations.front().messages, conversations.back().messages));
  const std::string_view name = row.spelling_of(columns.answers[0]);
  const bool is_pair = conversations.size() == 2;
  if (!is_pair && !given && (prompt_turns == 0 || conversations[0].messages.back()["role"] != "assistant")) {
    throw InputError(
        "'{}' is not a prompt and then the assistant's answer, which the label would judge; fix or remove "
        "the row",
        tokenizer::excerpt(name));
  }
  if (prompt_turns == 0 && !is_scored)
    throw InputError(
        "the two sides begin with no common message, so they have no prompt; give a 'prompt', or remove the "
        "row");
  if (!is_scored && (is_pair || read_desirability(row)))
    check_answer_is_learned(conversations[0], prompt_turns, name);
  std::vector<EncodedRow> sides;
  for (Turns& turns : conversations) {
    const size_t answer_turns = is_scored ? 0 : turns.messages.size() - prompt_turns;
    sides.push_back(encode_answered_turns(std::move(turns), answer_turns, row, context));
  }
  return row_of_sides(std::move(sides), row, context);
}

}  // namespace troupe
