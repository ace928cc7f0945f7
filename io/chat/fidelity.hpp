// Compares a rendered conversation with what its author wrote.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "io/chat/chat_values.hpp"

namespace troupe::chat {

// Each find_ function describes the first fault, if any, in words that follow "the chat template".

// Text, a tool call or a tool that does not reach the rendering whole. Reasoning may be dropped only before
// the last question, or before later reasoning that is kept.
std::optional<std::string> find_dropped(const jinja::Text& text, std::span<const Message> messages,
                                        std::span<const Source> sources);

// A part of a message that is printed as a Python value, or JSON text that is encoded once more.
std::optional<std::string> find_garbled(const jinja::Text& text, std::span<const Message> messages,
                                        std::span<const Source> sources);

// Where the answer begins in an assistant's text: at the tag that closes its reasoning, or else at 0.
size_t end_of_reasoning(std::string_view content);

}  // namespace troupe::chat
