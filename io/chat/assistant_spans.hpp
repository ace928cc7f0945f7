// Finds the bytes of a rendered conversation that the model itself would generate.
#pragma once

#include <functional>
#include <span>

#include "core/partition.hpp"
#include "io/chat/chat_values.hpp"

namespace troupe::chat {

// What the template's generation blocks wrote.
std::vector<Range> marked_spans(const jinja::Text& text);

struct Rendering {
  const jinja::Text& text;
  std::span<const Message> messages;
  bool has_generation_prompt = false;
  std::string_view eos_token;

  // Renders other messages with the same template, tools and variables. This serves only to learn the wording
  // of the generation prompt: every offset comes from the labels of `text`.
  std::function<jinja::Text(std::span<const Message>, bool add_generation_prompt)> render;
};

// For a template without generation blocks: each assistant's turn, less the header that the generation prompt
// gives, and less any tools' answers within it. Throws InputError with the reason if that is not certain.
std::vector<Range> inferred_spans(const Rendering& rendering);

}  // namespace troupe::chat
