// Conversations, which go through the model's chat template.
#include <algorithm>

#include "io/chat/chat_template.hpp"
#include "io/data/row_formats.hpp"
#include "io/data/turns.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "io/tokenizer/unicode.hpp"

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

// Some templates drop a system turn by design. A role that none knows is a mistake in the data.
void check_lost_roles(const Json& messages, const std::vector<size_t>& lost) {
  for (const size_t index : lost) {
    const auto& role = messages[index]["role"].get_ref<const std::string&>();
    if (role == "system" || role == "user" || role == "assistant" || role == "tool") continue;
    throw InputError(
        "the chat template leaves out message {}, whose role is '{}'; use the roles system, user, assistant "
        "and tool",
        index + 1, tokenizer::excerpt(role));
  }
}

// A token counts if any of its text is the assistant's.
void mask_all_but(const std::vector<Range>& kept, const std::vector<Range>& spans,
                  std::vector<int32_t>& labels) {
  auto range = kept.begin();
  for (size_t i = 0; i < labels.size(); ++i) {
    while (range != kept.end() && range->end <= spans[i].begin) ++range;
    if (range == kept.end() || spans[i].end <= range->begin) labels[i] = ignored_label;
  }
}

// The first `prompt_turns` messages are the prompt. The template writes any first token, so none is added.
EncodedRow encode_conversation(const Json& messages, size_t prompt_turns, RowColumns& row,
                               const RowContext& context) {
  const Json* tools = template_input(row, "tools", Json::value_t::array);
  const Json* variables = template_input(row, "chat_template_kwargs", Json::value_t::object);
  const Conversation whole{messages, tools, variables};
  const RenderedChat chat = context.request.assistant_only_loss ? context.chat->render_with_spans(whole)
                                                                : context.chat->render_without_spans(whole);
  check_lost_roles(messages, chat.lost_messages);
  EncodedRow encoded{.lost_turn = !chat.lost_messages.empty()};
  if (context.request.assistant_only_loss) {
    const Encoding encoding = context.tokenizer->encode_with_spans(chat.text, false);
    encoded.labels = encoded.ids = encoding.ids;
    mask_all_but(chat.assistant, encoding.spans, encoded.labels);
  } else {
    encoded.labels = encoded.ids = context.tokenizer->encode(chat.text, false);
  }
  if (prompt_turns == 0 || !context.request.completion_only_loss) return encoded;

  const Json prompt(messages.begin(), messages.begin() + static_cast<ptrdiff_t>(prompt_turns));
  const std::vector<int32_t> prompt_ids =
      context.tokenizer->encode(context.chat->render({prompt, tools, variables, true}), false);
  const auto unshared = std::ranges::mismatch(prompt_ids, encoded.ids).in1;
  std::fill_n(encoded.labels.begin(), unshared - prompt_ids.begin(), ignored_label);
  encoded.seam_merged = unshared != prompt_ids.end();
  return encoded;
}

void append_history(RowColumns& row, Json& messages) {
  const Json* history = template_input(row, "history", Json::value_t::array);
  if (history == nullptr) return;
  for (const Json& pair : *history) {
    if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string())
      throw InputError("'history' holds {}, where a pair of strings is needed; give [question, answer] pairs",
                       describe_value(pair));
    messages.push_back(make_turn("user", pair[0].get_ref<const std::string&>()));
    messages.push_back(make_turn("assistant", pair[1].get_ref<const std::string&>()));
  }
}

}  // namespace

EncodedRow encode_messages(RowColumns& row, const RowContext& context) {
  return encode_conversation(read_turns(row, context.columns[0]), 0, row, context);
}

EncodedRow encode_share_gpt(RowColumns& row, const RowContext& context) {
  Json messages = read_turns(row, context.columns[0]);
  const std::string_view system = row.optional_string("system");
  if (!system.empty() && messages[0]["role"] != "system")
    messages.insert(messages.begin(), make_turn("system", system));
  return encode_conversation(messages, 0, row, context);
}

EncodedRow encode_chat_prompt_completion(RowColumns& row, const RowContext& context) {
  Json messages = read_turns(row, "prompt");
  const size_t prompt_turns = messages.size();
  for (Json& turn : read_turns(row, "completion")) messages.push_back(std::move(turn));
  return encode_conversation(messages, prompt_turns, row, context);
}

EncodedRow encode_chat_alpaca(RowColumns& row, const RowContext& context) {
  Json messages = Json::array();
  if (const std::string_view system = row.optional_string("system"); !system.empty())
    messages.push_back(make_turn("system", system));
  append_history(row, messages);
  std::string question = row.string("instruction");
  if (const std::string_view input = row.optional_string("input"); !input.empty())
    question.append(question.empty() ? "" : "\n\n").append(input);
  messages.push_back(make_turn("user", question));
  messages.push_back(make_turn("assistant", row.string("output")));
  return encode_conversation(messages, messages.size() - 1, row, context);
}

}  // namespace troupe
