// A model's chat template: turns a conversation into the text that the model reads, as transformers does.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/partition.hpp"
#include "io/json_file.hpp"

namespace troupe {

struct Conversation {
  const Json& messages;
  const Json* tools = nullptr;
  const Json* variables = nullptr;  // An object: a row's chat_template_kwargs.
  bool add_generation_prompt = false;
};

struct RenderedChat {
  std::string text;
  std::vector<Range> assistant;          // Byte ranges of the text, ascending. None is empty.
  std::vector<std::vector<Range>> said;  // For each message, the bytes that came from it.
  // As find_dropped and find_garbled give them.
  std::optional<std::string> dropped;
  std::optional<std::string> garbled;
};

// Any number of threads may render at once. Every failure is an InputError, to which the caller adds the row.
class ChatTemplate {
 public:
  // `source` is a model's folder or a Jinja file. The special tokens go by name, such as "bos_token".
  // If the source is a copy, messages name the `original`.
  ChatTemplate(const std::filesystem::path& source, std::map<std::string, std::string> special_tokens,
               const std::string& original = "");

  std::string render(const Conversation& conversation) const;

  // Leaves `assistant` empty, and so also accepts templates whose turns cannot be told apart.
  RenderedChat render_without_spans(const Conversation& conversation) const;

  RenderedChat render_with_spans(const Conversation& conversation) const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace troupe
