// Turns JSON into a template's values, and labels each string of a message with where it came from.
#pragma once

#include "io/chat/jinja/value.hpp"
#include "io/json_file.hpp"

namespace troupe::chat {

jinja::Value plain_value(const Json& json);

// As a template's tojson filter writes it.
std::string json_text_of(const Json& json);

// One value of a conversation, which a label's `source` counts. The views are of the conversation's JSON.
struct Source {
  int32_t message = 0;     // Or -1 for the tools.
  std::string_view field;  // The message's key that it lies under, such as tool_calls.
  std::string_view key;    // The innermost key.
  std::string_view text;
  int depth = 0;  // Of the lists and objects around it, within the field.
  std::string
      scalar;  // In the place of `text`, a number or a truth value as it is printed. No label follows it.
};

struct Message {
  jinja::Value value;
  std::string role;
  bool has_content = false;  // More than whitespace.
  bool has_tool_calls = false;

  bool from_assistant() const { return role == "assistant"; }
};

// Both add to `sources`. The messages must be a list of objects, and at least one, or this throws InputError.
std::vector<Message> read_messages(const Json& messages, std::vector<Source>& sources);
jinja::Value read_tools(const Json& tools, std::vector<Source>& sources);

}  // namespace troupe::chat
