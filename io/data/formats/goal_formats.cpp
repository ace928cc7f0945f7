#include "io/data/formats/goal_formats.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "io/chat/template_files.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

using ColumnList = std::vector<std::string>;

ColumnList followed_by(ColumnList first, const ColumnList& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

bool any_holds_messages(RowColumns& row, const RowContext& context) {
  return std::ranges::any_of(context.columns, [&](const std::string& name) {
    return name == "prompt" ? looks_like_turns(row.find(name)) : holds_messages(row.find(name));
  });
}

bool needs_or_has_template(RowColumns& row, const RowContext& context) {
  return any_holds_messages(row, context) || has_template(row, context);
}

bool has_whole_conversations(RowColumns& row, const RowContext&) {
  if (!holds_messages(row.find("chosen"))) return false;
  Turns turns;
  read_answer(
      row, "chosen", [](std::string_view text) { return std::string(text); }, turns);
  return opens_conversation(turns);
}

// Builds the formats for one kind of row, which differ in where the prompt is.
struct FormatList {
  void add(RowContent content, const ColumnList& needed, std::string_view how,
           bool (*suits)(RowColumns&, const RowContext&) = nullptr) {
    const bool is_chat = content == RowContent::chat;
    ColumnList optional = followed_by({"system", "system_prompt"}, also_read);
    if (is_chat) optional = followed_by(optional, {"tools", "functions", "chat_template_kwargs"});
    if (needed[0] == "instruction") optional = followed_by(optional, {"input", "context"});
    if (needed[0] == "instruction" && is_chat) optional.emplace_back("history");
    const auto encode = has_answers ? (is_chat ? encode_chat_answers : encode_text_answers)
                                    : (is_chat ? encode_chat_prompt : encode_text_prompt);
    formats.push_back({fmt::format("{} {}", kind, how), content, encode, needed, optional, suits});
  }

  void add_chat(const ColumnList& needed, bool (*suits)(RowColumns&, const RowContext&) = nullptr) {
    add(RowContent::chat, needed, "through the chat template", suits);
  }

  void add_alpaca(const ColumnList& beside) {
    const ColumnList needed = followed_by({"instruction"}, beside);
    add_chat(needed, needs_or_has_template);
    add(RowContent::text, needed, "in a plain prompt (the model has no chat template)");
  }

  void add_named_prompts(const ColumnList& beside) {
    add_chat(followed_by({"prompt"}, beside), any_holds_messages);
    add(RowContent::text, followed_by({"prompt"}, beside), "in plain text");
    add_chat(followed_by({"user"}, beside));
    add_alpaca(beside);
  }

  void add_conversations(const ColumnList& beside) {
    for (const char* name : {"messages", "conversations"}) add_chat(followed_by({name}, beside));
  }

  void add_pairs() {
    kind = "pairs";
    const ColumnList sides{"chosen", "rejected"};
    add_named_prompts(sides);
    // Beside whole conversations, `messages` is only a copy of the chosen one.
    add_chat(sides, has_whole_conversations);
    add_conversations(sides);
    add_chat(sides, any_holds_messages);
    add(RowContent::text, sides, "of whole texts");
  }

  void add_labelled_answers() {
    kind = "labelled answers";
    const ColumnList completion{"completion", "label"};
    add_named_prompts(completion);
    add_chat({"user", "assistant", "label"});
    add_alpaca({"output", "label"});
    add_conversations(completion);
    add_conversations({"label"});
  }

  bool has_answers = true;
  std::string_view kind;
  ColumnList also_read;
  std::vector<RowFormat> formats;
};

bool has_all(RowColumns& row, std::initializer_list<const char*> names) {
  return std::ranges::all_of(names, [&](const char* name) { return row.find(name) != nullptr; });
}

std::optional<std::string_view> commands_for(RowColumns& row) {
  if (const std::optional<std::string_view> commands = commands_for_pair(row)) return commands;
  if (has_all(row, {"prompt", "completion"}) || has_all(row, {"messages"}) ||
      has_all(row, {"conversations"}) || has_all(row, {"instruction", "output"}) ||
      has_all(row, {"user", "assistant"}))
    return has_all(row, {"label"}) || has_all(row, {"kto_tag"}) ? "`troupe kto`" : "`troupe train`";
  if (has_all(row, {"text"}) || has_all(row, {"input_ids"})) return "`troupe train`";
  if (has_prompt_column(row)) return "`troupe grpo`";
  return std::nullopt;
}

// A guess from the order of the row's strings, as an example.
std::string suggest_columns(RowColumns& row, const DatasetRequest& request, const ColumnList& needed) {
  ColumnList strings;
  for (const Column& column : row.columns()) {
    const std::string key = name_key(column.name);
    if (column.value.is_string() && key != "id" && key != "system" && std::ranges::count(needed, key) == 0)
      strings.push_back(tokenizer::excerpt(column.name));
  }
  ColumnList items;
  size_t next = 0;
  for (const std::string& name : needed) {
    if (row.find(name) != nullptr || (name == "prompt" && has_all(row, {"messages"}))) continue;
    const bool is_turn = name == "prompt" && chat::has_template(request.model_folder);
    const std::string theirs = name == "label" && has_all(row, {"kto_tag"}) ? "kto_tag"
                               : name != "label" && next < strings.size()   ? strings[next++]
                                                                            : "NAME";
    items.push_back(fmt::format("{}={}", is_turn ? "user" : name, theirs));
  }
  return items.empty() ? "prompt=NAME" : fmt::format("{}", fmt::join(items, " "));
}

}  // namespace

std::vector<RowFormat> formats_for(Goal goal) {
  FormatList list;
  if (goal == Goal::grpo) {
    list.has_answers = false;
    list.kind = "prompts";
    list.add_named_prompts({});
    list.add_conversations({});
    return std::move(list.formats);
  }
  if (goal == Goal::reward) {
    list.also_read = {"margin"};
    for (const ColumnList& sides :
         {ColumnList{"chosen_ids", "rejected_ids"}, ColumnList{"chosen_input_ids", "rejected_input_ids"}})
      list.formats.push_back({"pairs of ids", RowContent::ids, encode_id_pair, sides, list.also_read});
  }
  list.add_pairs();
  if (goal == Goal::kto) list.add_labelled_answers();
  return std::move(list.formats);
}

void refuse_for_goal(RowColumns& row, const DatasetRequest& request) {
  const ColumnList needed = request.goal == Goal::grpo  ? ColumnList{"prompt"}
                            : request.goal == Goal::kto ? ColumnList{"prompt", "completion", "label"}
                                                        : ColumnList{"prompt", "chosen", "rejected"};
  const std::optional<std::string_view> commands = commands_for(row);
  throw InputError("the row has {}, but {}; map its columns, as in --dataset_columns {}{}", row.describe(),
                   request.goal == Goal::grpo  ? "GRPO needs 'prompt'"
                   : request.goal == Goal::kto ? "KTO needs 'prompt', 'completion' and 'label', or a pair"
                                               : "a pair needs 'chosen' and 'rejected', beside any 'prompt'",
                   suggest_columns(row, request, needed),
                   commands ? fmt::format(". As they are, such rows are for {}", *commands) : "");
}

std::optional<std::string_view> commands_for_pair(RowColumns& row) {
  if (has_all(row, {"chosen", "rejected"})) return "`troupe dpo` or `troupe reward`";
  if (has_all(row, {"chosen_ids", "rejected_ids"}) ||
      has_all(row, {"chosen_input_ids", "rejected_input_ids"}))
    return "`troupe reward`";
  return std::nullopt;
}

bool has_prompt_column(RowColumns& row) {
  return has_all(row, {"prompt"}) || has_all(row, {"user"}) || has_all(row, {"instruction"});
}

}  // namespace troupe
