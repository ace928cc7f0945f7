// Reads a column of a row as a list of messages, as chat templates take them.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "io/data/formats/row_columns.hpp"

namespace troupe {

// Whether the value is a list of objects, or text that starts like a list of messages. It may be null.
bool looks_like_turns(const Json* value);

struct Turns {
  void add(Json message, std::optional<bool> is_learned = {}) {
    messages.push_back(std::move(message));
    learned.push_back(is_learned);
  }

  Json messages = Json::array();
  std::vector<std::optional<bool>> learned;  // For each message, if it says so itself.
  bool are_rewritten = false;                // Beyond renaming ShareGPT's keys and speakers.
};

// Cuts a message's text to the part that the row's kept tokens can depend on.
using Shortener = std::function<std::string(std::string_view text)>;

// Adds the column's messages. Each gets a role in its usual spelling, and its content as one string, unless
// it only calls tools or is a tool's answer. ShareGPT's turns are converted. Throws InputError.
void read_turns(RowColumns& row, std::string_view name, const Shortener& shorten, Turns& turns);

// Whether the value is one message, or a list of them, also as JSON text. It may be null.
bool holds_messages(const Json* value);

// Like read_turns, but the column may also hold one message, or a string that the assistant says.
void read_answer(RowColumns& row, std::string_view name, const Shortener& shorten, Turns& turns);

Json make_turn(std::string_view role, std::string_view content);

// Whether the first turn is the user's or a system prompt, so that the turns are more than an answer.
bool opens_conversation(const Turns& turns);

bool is_tool_answer(const Json& message);

// The list or object that a string holds as JSON text, or else the value itself.
Json decoded(const Json& value);

}  // namespace troupe
