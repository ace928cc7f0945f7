// Conversations, which go through the model's chat template.
#include <algorithm>

#include "io/chat/fidelity.hpp"
#include "io/data/formats/faithful_rendering.hpp"
#include "io/data/formats/row_formats.hpp"
#include "io/tokenizer/tokenizer.hpp"

namespace troupe {
namespace {

// Null if the column is absent or empty: some templates take an empty list for tools.
const Json* template_input(RowColumns& row, std::string_view name, Json::value_t type) {
  const Json* value = row.find_nested(name);
  if (value == nullptr) return nullptr;
  row.check_whole(name);
  if (value->type() != type) {
    throw InputError("'{}' is {}, where {} is needed; fix or remove the row", name, describe_value(*value),
                     describe_value(Json(type)));
  }
  return value->empty() ? nullptr : value;
}

// Null if the row has none. OpenAI's older files have bare `functions`.
Json tools_of(RowColumns& row, Turns& turns) {
  const Json* given = template_input(row, "tools", Json::value_t::array);
  const Json* functions = given == nullptr ? template_input(row, "functions", Json::value_t::array) : nullptr;
  Json tools;
  for (const Json& tool : given != nullptr ? *given : Json()) tools.push_back(decoded(tool));
  for (const Json& function : functions != nullptr ? *functions : Json())
    tools.push_back({{"type", "function"}, {"function", decoded(function)}});
  if (!tools.is_null() && (given == nullptr || tools != *given)) turns.are_rewritten = true;
  return tools;
}

void put_system_first(RowColumns& row, Turns& turns, const RowContext& context) {
  const std::string_view system = context.enough_of(system_prompt_of(row));
  if (is_blank(system)) return;
  turns.are_rewritten |= row.find("system") == nullptr ||
                         (context.columns[0] != "conversations" && context.columns[0] != "instruction");
  const Json& first = turns.messages[0];
  if (first["role"] != "system" && first["role"] != "developer") {
    turns.messages.insert(turns.messages.begin(), make_turn("system", system));
    turns.learned.insert(turns.learned.begin(), std::nullopt);
    return;
  }
  const Json content = first.value("content", Json());
  if (context.is_from_format_1 ||
      (content.is_string() &&
       without_spaces_around(content.get_ref<const std::string&>()) == without_spaces_around(system)))
    return;
  throw InputError(
      "the row has both a system column and another system message; remove one, or name the column in "
      "--dataset_ignore_columns");
}

// Gives a conversation's tokens their labels. The template writes any first token, so none is added.
class ChatRow {
 public:
  ChatRow(Turns turns, RowColumns& row, const RowContext& context)
      : turns_(std::move(turns)), context_(context), tools_(tools_of(row, turns_)) {
    options_ = {&tools_, template_input(row, "chat_template_kwargs", Json::value_t::object),
                context.request.assistant_only_loss && is_imitated(),
                context.request.allow_dropped_content || context.is_from_format_1};
    for (size_t index = 0; is_imitated() && index < turns_.learned.size(); ++index) {
      if (turns_.learned[index] == false && is_assistant(index)) options_.with_spans = true;
    }
    chat_ = render_faithfully(*context.chat, turns_, options_);
  }

  // The last `completion_turns` messages are the completion, if the row has a prompt.
  EncodedRow encode(size_t completion_turns) && {
    ensure_end();
    const std::string_view text = context_.enough_of(chat_.text);
    const bool has_marks = std::ranges::any_of(turns_.learned, [](auto mark) { return mark.has_value(); });
    if (options_.with_spans || has_marks) trace(text);
    if (spans_.empty()) encoded_.ids = context_.tokenizer->encode(text, false);
    encoded_.labels = encoded_.ids;
    if (options_.with_spans) extend_answers_to_their_ends();
    if (context_.request.assistant_only_loss) {
      std::ranges::fill(encoded_.labels, ignored_label);
      for (const Range answer : chat_.assistant) set_learned(answer, true);
    }
    const bool masks_prompt = completion_turns > 0 && context_.request.completion_only_loss;
    const size_t first_trained = masks_prompt ? turns_.messages.size() - completion_turns : 0;
    if (masks_prompt) mask_prompt(first_trained, text);
    if (has_marks) follow_marks();
    encoded_.left_out = reason_to_leave_out(first_trained);
    encoded_.differs_from_format_1 |= turns_.are_rewritten;
    return std::move(encoded_);
  }

  EncodedRow encode_as_prompt() const { return {.ids = ids_as_prompt(turns_.messages)}; }

  EncodedRow encode_with_answer(size_t answer_turns) && {
    ensure_end();
    encoded_.ids = context_.tokenizer->encode(context_.enough_of(chat_.text), false);
    if (answer_turns == 0) return std::move(encoded_);
    encoded_.labels = encoded_.ids;
    const Json prompt(turns_.messages.begin(), turns_.messages.end() - static_cast<ptrdiff_t>(answer_turns));
    mask_shared_start(encoded_, ids_as_prompt(prompt));
    return std::move(encoded_);
  }

 private:
  bool is_imitated() const { return context_.request.goal == Goal::sft; }

  std::vector<int32_t> ids_as_prompt(const Json& messages) const {
    const std::string text = context_.chat->render({messages, options_.tools, options_.variables, true});
    return context_.tokenizer->encode(context_.enough_of(text), false);
  }

  bool is_assistant(size_t message) const { return turns_.messages[message]["role"] == "assistant"; }
  bool is_end(int32_t id) const {
    return id == encoded_.end_id || std::ranges::count(context_.end_ids, id) > 0;
  }
  bool is_space(int32_t id) const {
    return without_spaces_around(context_.tokenizer->decode_continuation({&id, 1})).empty();
  }

  void trace(std::string_view text) {
    Encoding encoding = context_.tokenizer->encode_with_spans(text, false);
    encoded_.ids = std::move(encoding.ids);
    spans_ = std::move(encoding.spans);
  }

  // The last answer ends with an end token, if it is imitated. A template that has one for answers may have
  // another for tool calls.
  void ensure_end() {
    const std::vector<Range>& said = chat_.said.back();
    if (!is_assistant(chat_.said.size() - 1) || said.empty()) return;
    const int64_t answer_end = std::ranges::max(said, {}, &Range::end).end;
    std::vector<int32_t> tail = context_.tokenizer->encode(
        context_.enough_of(std::string_view(chat_.text).substr(answer_end)), false);
    if (std::ranges::any_of(tail, [&](int32_t id) { return is_end(id); })) return;
    while (!tail.empty() && is_space(tail.back())) tail.pop_back();
    if (context_.ends_turns && !tail.empty() && context_.tokenizer->is_added(tail.back()) &&
        !closes_each_call(tail.back())) {
      encoded_.end_id = tail.back();
      return;
    }
    if (!is_imitated() || without_spaces_around(chat_.text).ends_with(context_.eos_token())) return;
    chat_.text += context_.eos_token();
    encoded_.differs_from_format_1 = true;
    if (!chat_.assistant.empty() && chat_.assistant.back().end >= answer_end)
      chat_.assistant.back().end = std::ssize(chat_.text);
  }

  // A model that stopped at such a token could never make two calls.
  bool closes_each_call(int32_t id) const {
    if (!turns_.messages.back().contains("tool_calls")) return false;
    Json messages = turns_.messages;
    Json& calls = messages.back()["tool_calls"];
    calls.push_back(Json(calls.back()));
    const std::string token = context_.tokenizer->decode({&id, 1});
    const auto count_in = [&](const std::string& text) {
      int64_t count = 0;
      for (size_t at = text.find(token); at != std::string::npos; at = text.find(token, at + 1)) ++count;
      return count;
    };
    try {
      return count_in(context_.chat->render({messages, options_.tools, options_.variables})) >
             count_in(chat_.text);
    } catch (const InputError&) {
      return false;  // It takes only one.
    }
  }

  // The first token with any text at or after this byte.
  size_t token_at(int64_t byte) const {
    return std::ranges::partition_point(spans_, [&](Range span) { return span.end <= byte; }) -
           spans_.begin();
  }

  // A template's generation block may close just before the end token.
  void extend_answers_to_their_ends() {
    for (Range& answer : chat_.assistant) {
      size_t next = token_at(answer.end);
      size_t last = next;
      while (last > 0 && is_space(encoded_.ids[last - 1])) --last;
      if (last > 0 && is_end(encoded_.ids[last - 1])) continue;
      while (next < spans_.size() && is_space(encoded_.ids[next])) ++next;
      if (next == spans_.size() || !is_end(encoded_.ids[next])) continue;
      answer.end = spans_[next].end;
      encoded_.differs_from_format_1 = true;
    }
  }

  // A token counts if any of its text is in the range.
  void set_learned(Range bytes, bool learned) {
    for (size_t i = token_at(bytes.begin); i < spans_.size() && spans_[i].begin < bytes.end; ++i)
      encoded_.labels[i] = learned ? encoded_.ids[i] : ignored_label;
  }

  void follow_marks() {
    for (size_t index = 0; index < turns_.learned.size(); ++index) {
      const std::optional<bool> learned = turns_.learned[index];
      const std::vector<Range>& said = chat_.said[index];
      if (!learned || said.empty()) continue;
      for (const Range piece : said) set_learned(piece, *learned);
      for (const Range answer : chat_.assistant) {
        // Tools' answers may divide a turn in two.
        const bool is_own = answer.contains(said.front().begin) || answer.contains(said.back().begin);
        if (is_assistant(index) && is_own) set_learned(answer, *learned);
      }
    }
  }

  bool says_nothing(size_t message) const {
    constexpr int64_t longest_blank = 4096;
    std::string said;
    for (const Range piece : chat_.said[message]) {
      if (piece.size() > longest_blank) return false;
      said += chat_.text.substr(piece.begin, piece.size());
    }
    for (const std::string_view tag : {"<think>", "</think>"}) {
      if (const size_t found = said.find(tag); found != std::string::npos) said.erase(found, tag.size());
    }
    return is_blank(said);
  }

  LeftOut reason_to_leave_out(size_t first_trained) const {
    bool has_learned_answer = false;
    bool has_unlearned_answer = false;
    for (size_t index = 0; index < turns_.learned.size(); ++index) {
      if (!is_assistant(index) || (index < first_trained && turns_.learned[index] != true)) continue;
      if (says_nothing(index)) return LeftOut::empty;
      (turns_.learned[index] == false ? has_unlearned_answer : has_learned_answer) = true;
    }
    return has_unlearned_answer && !has_learned_answer ? LeftOut::unlearned : LeftOut::no;
  }

  // The loss starts at the first token that the prompt alone does not have, but never within the prompt's own
  // words, which a template may write otherwise when no answer follows.
  void mask_prompt(size_t prompt_turns, std::string_view text) {
    const Json prompt(turns_.messages.begin(),
                      turns_.messages.begin() + static_cast<ptrdiff_t>(prompt_turns));
    const std::vector<int32_t> prompt_ids = ids_as_prompt(prompt);
    size_t masked = std::ranges::mismatch(prompt_ids, encoded_.ids).in1 - prompt_ids.begin();
    if (masked < prompt_ids.size() && !chat_.said[prompt_turns - 1].empty()) {
      if (spans_.empty()) trace(text);
      const size_t words_end = token_at(chat_.said[prompt_turns - 1].front().end);
      encoded_.differs_from_format_1 |= words_end > masked;
      masked = std::max(masked, words_end);
    }
    std::fill_n(encoded_.labels.begin(), masked, ignored_label);
  }

  Turns turns_;
  const RowContext& context_;
  const Json tools_;
  RenderingOptions options_;
  RenderedChat chat_;
  EncodedRow encoded_;
  std::vector<Range> spans_;  // Of the tokens in the text, where they are needed.
};

void drop_last_answers(Turns& turns) {
  while (!turns.messages.empty() && turns.messages.back()["role"] == "assistant") {
    turns.messages.erase(turns.messages.size() - 1);
    turns.learned.pop_back();
  }
}

EncodedRow encode_turns(Turns turns, size_t completion_turns, RowColumns& row, const RowContext& context) {
  put_system_first(row, turns, context);
  if (!context.request.ignores_labels)
    return ChatRow(std::move(turns), row, context).encode(completion_turns);
  drop_last_answers(turns);
  if (turns.messages.empty()) return {};
  return ChatRow(std::move(turns), row, context).encode_as_prompt();
}

void add_history(RowColumns& row, Turns& turns, const RowContext& context) {
  const Json* history = template_input(row, "history", Json::value_t::array);
  if (history == nullptr) return;
  for (const Json& pair : *history) {
    if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string())
      throw InputError("'history' holds {}, where a pair of strings is needed; give [question, answer] pairs",
                       describe_value(pair));
    turns.add(make_turn("user", context.enough_of(pair[0].get_ref<const std::string&>())));
    turns.add(make_turn("assistant", context.shortener()(pair[1].get_ref<const std::string&>())));
  }
}

Turns alpaca_prompt_of(RowColumns& row, const RowContext& context) {
  Turns turns{.are_rewritten = row.find("context") != nullptr};
  add_history(row, turns, context);
  std::string question(context.enough_of(row.string("instruction")));
  if (const std::string_view input = alpaca_input_of(row); !input.empty())
    question.append(question.empty() ? "" : "\n\n").append(context.enough_of(input));
  turns.add(make_turn("user", question));
  return turns;
}

}  // namespace

// A template may drop the reasoning, and the answer's start then matters however far on it lies.
Shortener RowContext::shortener() const {
  return [this](std::string_view text) {
    std::string kept(enough_of(text));
    if (kept.size() == text.size()) return kept;
    const size_t answer = chat::end_of_reasoning(text);
    if (answer == 0) return kept;
    return kept.substr(0, answer).append(enough_of(text.substr(answer)));
  };
}

EncodedRow encode_messages(RowColumns& row, const RowContext& context) {
  Turns turns;
  read_turns(row, context.columns[0], context.shortener(), turns);
  return encode_turns(std::move(turns), 0, row, context);
}

EncodedRow encode_chat_prompt_completion(RowColumns& row, const RowContext& context) {
  Turns turns;
  read_turns(row, "prompt", context.shortener(), turns);
  const size_t prompt_turns = turns.messages.size();
  if (!context.request.ignores_labels) read_turns(row, "completion", context.shortener(), turns);
  const size_t completion_turns = turns.messages.size() - prompt_turns;
  return encode_turns(std::move(turns), completion_turns, row, context);
}

EncodedRow encode_chat_alpaca(RowColumns& row, const RowContext& context) {
  Turns turns = alpaca_prompt_of(row, context);
  turns.add(make_turn("assistant", context.shortener()(context.answer_in(row, "output"))));
  return encode_turns(std::move(turns), 1, row, context);
}

EncodedRow encode_user_and_assistant(RowColumns& row, const RowContext& context) {
  Turns turns;
  turns.add(make_turn("user", context.enough_of(row.string("user"))));
  turns.add(make_turn("assistant", context.shortener()(context.answer_in(row, "assistant"))));
  return encode_turns(std::move(turns), 1, row, context);
}

Turns prompt_turns_of(RowColumns& row, const RowContext& context) {
  const std::string& name = context.columns[0];
  if (name == "instruction") return alpaca_prompt_of(row, context);
  Turns turns;
  const Json& value = row.required(name);
  if (name == "user" || (name == "prompt" && value.is_string() && !looks_like_turns(&value))) {
    turns.add(make_turn("user", context.enough_of(row.string(name))));
    return turns;
  }
  read_turns(row, name, context.shortener(), turns);
  if (name != "prompt") drop_last_answers(turns);
  if (turns.messages.empty())
    throw InputError("'{}' has only answers, and no prompt; fix or remove the row", name);
  return turns;
}

EncodedRow encode_answered_turns(Turns turns, size_t answer_turns, RowColumns& row,
                                 const RowContext& context) {
  put_system_first(row, turns, context);
  return ChatRow(std::move(turns), row, context).encode_with_answer(answer_turns);
}

std::vector<int32_t> encode_prompt_turns(Turns& turns, RowColumns& row, const RowContext& context) {
  put_system_first(row, turns, context);
  return ChatRow(turns, row, context).encode_as_prompt().ids;
}

}  // namespace troupe
