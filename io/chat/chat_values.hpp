// Turns JSON into a template's values, and labels each string of a message with where it came from.
#pragma once

#include "io/chat/jinja/value.hpp"
#include "io/json_file.hpp"

namespace troupe::chat {

jinja::Value plain_value(const Json& json);

struct Message {
  jinja::Value value;
  std::string role;
  bool has_content = false;  // More than whitespace.
  bool has_tool_calls = false;

  bool from_assistant() const { return role == "assistant"; }
};

// Throws InputError unless they are a list of objects, and at least one.
std::vector<Message> read_messages(const Json& messages);

}  // namespace troupe::chat
