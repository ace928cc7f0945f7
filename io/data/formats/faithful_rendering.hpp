// Renders a conversation so that all that its author wrote is in the text, once and ungarbled.
#pragma once

#include "io/chat/chat_template.hpp"
#include "io/data/formats/turns.hpp"

namespace troupe {

struct RenderingOptions {
  const Json* tools = nullptr;
  const Json* variables = nullptr;
  bool with_spans = false;
  bool allows_drops = false;
};

// Templates disagree on the form of a message: whether arguments and a tool's answer are objects or JSON
// text, whether no text is null or "", whether content comes in parts, and what reasoning and the system role
// are called. This leaves the turns in the first form that suits the template. Throws InputError if none
// does.
RenderedChat render_faithfully(const ChatTemplate& chat, Turns& turns, const RenderingOptions& options);

}  // namespace troupe
