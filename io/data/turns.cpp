#include "io/data/turns.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

using tokenizer::excerpt;

struct Speaker {
  std::string_view name;
  std::string_view role;
};

constexpr auto speakers = std::to_array<Speaker>({{"system", "system"},
                                                  {"human", "user"},
                                                  {"user", "user"},
                                                  {"gpt", "assistant"},
                                                  {"assistant", "assistant"},
                                                  {"chatgpt", "assistant"},
                                                  {"bard", "assistant"},
                                                  {"bing", "assistant"},
                                                  {"model", "assistant"},
                                                  {"tool", "tool"},
                                                  {"observation", "tool"},
                                                  {"function_response", "tool"}});

std::string_view role_of(const Json& from) {
  for (const Speaker& speaker : speakers) {
    if (from.is_string() && equal_but_for_case(from.get_ref<const std::string&>(), speaker.name))
      return speaker.role;
  }
  throw InputError("is from {}, which is no known speaker; use system, human, gpt or tool",
                   describe_value(from));
}

// Tables give every message the keys of all, with nulls, and templates test whether a key is there.
Json read_turn(const Json& given) {
  if (!given.is_object())
    throw InputError(R"(is {}, where {{"role": ..., "content": ...}} is needed)", describe_value(given));
  const bool is_share_gpt = given.contains("from") && !given.contains("role");
  Json turn = Json::object();
  for (auto item = given.begin(); item != given.end(); ++item) {
    if (is_share_gpt && item.key() == "from") {
      turn["role"] = role_of(*item);
    } else if (is_share_gpt && item.key() == "value") {
      turn["content"] = *item;
    } else if (!item->is_null() || item.key() == "content") {
      turn[item.key()] = *item;
    }
  }
  if (!turn.contains("role") || !turn["role"].is_string())
    throw InputError("has no 'role' that is a string; give it one, such as user or assistant");
  const char* const key = is_share_gpt ? "value" : "content";
  const auto content = turn.find("content");
  if (content == turn.end() || content->is_null()) {
    if (!turn.contains("tool_calls")) throw InputError("has no '{}'; fix or remove the row", key);
  } else if (!content->is_string() && !content->is_array() && turn["role"] != "tool" &&
             turn["role"] != "ipython") {
    throw InputError("has {} as its '{}', where a string is needed; fix or remove the row",
                     describe_value(*content), key);
  }
  return turn;
}

}  // namespace

bool looks_like_turns(const Json* value) {
  if (value == nullptr) return false;
  if (value->is_array()) return value->empty() || value->front().is_object();
  if (!value->is_string()) return false;
  std::string_view text = value->get_ref<const std::string&>();
  // Python's quotes count too, so that its printed lists are refused and not taken for text.
  for (const std::string_view openers : {"[", "{", "\"'"}) {
    text = without_spaces_around(text);
    if (text.empty() || openers.find(text.front()) == std::string_view::npos) return false;
    text.remove_prefix(1);
  }
  const std::string_view key = text.substr(0, text.find_first_of("\"'"));
  return key == "role" || key == "content" || key == "from" || key == "value";
}

Json read_turns(RowColumns& row, std::string_view name) {
  const Json& list = row.required_nested(name);
  row.check_whole(name);
  if (!list.is_array() || list.empty()) {
    throw InputError("'{}' is {}, where a list of messages is needed; fix or remove the row",
                     excerpt(row.spelling_of(name)), list.is_array() ? "empty" : describe_value(list));
  }
  Json turns = Json::array();
  for (const Json& given : list) {
    try {
      turns.push_back(read_turn(given));
    } catch (const InputError& error) {
      throw InputError("{}[{}] {}", excerpt(row.spelling_of(name)), turns.size(), error.what());
    }
  }
  return turns;
}

Json make_turn(std::string_view role, std::string_view content) {
  return {{"role", role}, {"content", content}};
}

}  // namespace troupe
