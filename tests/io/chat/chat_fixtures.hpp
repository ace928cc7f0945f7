// Templates written on the spot, and the expectations that make_chats.py took from Jinja2.
#pragma once

#include <initializer_list>
#include <nlohmann/json.hpp>
#include <sstream>

#include "io/chat/chat_template.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {

using Strings = std::vector<std::string>;

inline ChatTemplate template_at(const std::filesystem::path& path) {
  return {path, {{"bos_token", "<s>"}, {"eos_token", "</s>"}}};
}

inline ChatTemplate template_of(std::string_view source) {
  const Scratch scratch;
  return template_at(scratch.write("own.jinja", source));
}

// From roles and contents.
inline Json messages_of(std::initializer_list<std::pair<std::string, std::string>> turns) {
  Json messages = Json::array();
  for (const auto& [role, content] : turns) messages.push_back({{"role", role}, {"content", content}});
  return messages;
}

inline Strings assistant_texts(const RenderedChat& chat) {
  Strings texts;
  for (const Range span : chat.assistant) texts.push_back(chat.text.substr(span.begin, span.size()));
  return texts;
}

// The lines of expected.jsonl that have this key.
inline std::vector<Json> expectations(const std::string& key) {
  std::vector<Json> cases;
  std::istringstream lines(read_file(fixture("chat/expected.jsonl")));
  for (std::string line; std::getline(lines, line);)
    if (Json parsed = Json::parse(line); parsed.contains(key)) cases.push_back(std::move(parsed));
  return cases;
}

}  // namespace troupe::test
