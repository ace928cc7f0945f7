#include "io/data/formats/turns.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "io/data/formats/row_marks.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

bool is_empty_text(const Json& value) {
  return value.is_string() && value.get_ref<const std::string&>().empty();
}

using tokenizer::excerpt;

// Such a speaker's text is a tool call of the assistant's, as JSON.
constexpr std::string_view caller = "function_call";

struct Speaker {
  std::string_view key;  // As name_key gives it.
  std::string_view role;
};

constexpr auto speakers = std::to_array<Speaker>({{"system", "system"},
                                                  {"developer", "developer"},
                                                  {"human", "user"},
                                                  {"user", "user"},
                                                  {"gpt", "assistant"},
                                                  {"assistant", "assistant"},
                                                  {"chatgpt", "assistant"},
                                                  {"bard", "assistant"},
                                                  {"bing", "assistant"},
                                                  {"model", "assistant"},
                                                  {"bot", "assistant"},
                                                  {"ai", "assistant"},
                                                  {"functioncall", caller},
                                                  {"toolcall", caller},
                                                  {"tool", "tool"},
                                                  {"ipython", "ipython"},
                                                  {"function", "tool"},
                                                  {"observation", "tool"},
                                                  {"functionresponse", "tool"},
                                                  {"toolresponse", "tool"}});

// The spelling that templates know, for the keys that they read.
std::string usual_key(const std::string& key) {
  if (key == "role" || key == "content") return key;
  const std::string alike = name_key(key);
  for (const char* known : {"role", "content", "from", "value", "name", "tool_calls", "tool_call_id",
                            "function_call", "reasoning_content", "reasoning", "thinking"}) {
    if (alike == name_key(known)) return known;
  }
  return key;
}

Json call_of(const Json& given) {
  Json function = decoded(given);
  if (!function.is_object() || !(function.contains("name") || function.contains("function")))
    throw InputError(R"(calls {}, where {{"name": ..., "arguments": ...}} is needed)", describe_value(given));
  if (function.contains("function")) return function;
  return {{"type", "function"}, {"function", std::move(function)}};
}

Json calls_of(const Json& given) {
  const Json list = decoded(given);
  Json calls = Json::array();
  if (!list.is_array()) calls.push_back(call_of(list));
  for (size_t index = 0; list.is_array() && index < list.size(); ++index)
    calls.push_back(call_of(list[index]));
  return calls;
}

// As in image, images, image_url and input_audio.
bool names_media(std::string_view name) {
  const std::string key = name_key(name);
  for (const std::string medium : {"image", "audio", "video"}) {
    if (key == medium || key == medium + "s" || key == medium + "url" || key == "input" + medium) return true;
  }
  return false;
}

void refuse_media_in(const Json& object) {
  for (auto item = object.begin(); item != object.end(); ++item) {
    const bool holds_something =
        item->is_string() ? !is_empty_text(*item) : item->is_structured() && !item->empty();
    if (holds_something && names_media(item.key()))
      throw InputError("has '{}', and troupe trains on text alone; fix or remove the row",
                       excerpt(item.key()));
  }
}

[[noreturn]] void refuse_part(const Json& type) {
  throw InputError("has a part whose type is {}, and troupe trains on text alone; fix or remove the row",
                   describe_value(type));
}

// A tool's answer may be any list, but templates write a placeholder for such a part.
void refuse_media_parts(const Json& list) {
  for (const Json& part : list) {
    const Json type = part.is_object() ? part.value("type", Json()) : Json();
    if (type.is_string() && names_media(type.get_ref<const std::string&>())) refuse_part(type);
  }
}

class TurnReader {
 public:
  TurnReader(const Json& given, const Shortener& shorten) : shorten_(shorten) {
    if (!given.is_object())
      throw InputError(R"(is {}, where {{"role": ..., "content": ...}} is needed)", describe_value(given));
    refuse_media_in(given);
    for (auto item = given.begin(); item != given.end(); ++item) {
      if (const std::optional<bool> mark = read_message_mark(item.key(), *item)) {
        learned = learned.value_or(true) && *mark;
        continue;
      }
      // Tables give every message the keys of all, with nulls, and templates test whether a key is there.
      const std::string key = usual_key(item.key());
      if ((item->is_null() && key != "content") || (key == "function_call" && is_empty_text(*item))) continue;
      if (turn.contains(key)) throw InputError("has two spellings of '{}'; remove one", key);
      turn[key] = shortened(*item);
    }
    const bool is_share_gpt = turn.contains("from") && !turn.contains("role");
    if (is_share_gpt) rename_share_gpt_keys();
    read_role(is_share_gpt);
    read_calls();
    read_content(is_share_gpt ? "value" : "content");
    is_rewritten = is_share_gpt ? learned || turn.contains("tool_calls") ||
                                      !(given.contains("value") && given["value"].is_string())
                                : turn != given;
  }

  Json turn = Json::object();
  std::optional<bool> learned;
  bool is_rewritten = false;

 private:
  // Text that may be JSON must stay whole, to be decoded.
  Json shortened(const Json& value) const {
    if (value.is_string()) {
      const std::string_view text = without_spaces_around(value.get_ref<const std::string&>());
      const bool is_json =
          (text.starts_with('{') && text.ends_with('}')) || (text.starts_with('[') && text.ends_with(']'));
      return is_json ? value : Json(shorten_(value.get_ref<const std::string&>()));
    }
    if (!value.is_structured()) return value;
    Json copy(value.type());
    for (auto item = value.begin(); item != value.end(); ++item)
      value.is_array() ? copy.push_back(shortened(*item)) : void(copy[item.key()] = shortened(*item));
    return copy;
  }

  void rename_share_gpt_keys() {
    Json renamed = Json::object();
    for (auto item = turn.begin(); item != turn.end(); ++item) {
      if (item.key() == "content" && turn.contains("value")) continue;
      renamed[item.key() == "from"    ? "role"
              : item.key() == "value" ? "content"
                                      : item.key()] = std::move(*item);
    }
    turn = std::move(renamed);
  }

  // A template may have roles of its own, which ShareGPT's speakers never are.
  void read_role(bool is_share_gpt) {
    if (!turn.contains("role") || !turn["role"].is_string())
      throw InputError("has no 'role' that is a string; give it one, such as user or assistant");
    const auto speaker =
        std::ranges::find(speakers, name_key(turn["role"].get_ref<const std::string&>()), &Speaker::key);
    if (speaker != speakers.end()) {
      turn["role"] = speaker->role;
    } else if (is_share_gpt) {
      throw InputError(
          "is from {}, which is no known speaker; use system, human, gpt, function_call or observation",
          describe_value(turn["role"]));
    }
  }

  void read_calls() {
    if (turn["role"] == caller) {
      Json calls = calls_of(turn.value("content", Json()));
      turn["role"] = "assistant";
      turn["content"] = "";
      turn["tool_calls"] = std::move(calls);
    }
    if (turn.contains("function_call") && !turn.contains("tool_calls")) {
      Json calls = calls_of(turn["function_call"]);
      turn.erase("function_call");
      turn["tool_calls"] = std::move(calls);
    }
    if (!turn.contains("tool_calls")) return;
    Json& calls = turn["tool_calls"] = decoded(turn["tool_calls"]);
    if (calls.is_object()) calls = calls_of(calls);
    if (is_empty_text(calls) || (calls.is_array() && calls.empty())) return void(turn.erase("tool_calls"));
    if (!calls.is_array())
      throw InputError("has {} as its 'tool_calls', where a list is needed", describe_value(calls));
    for (Json& call : calls) {
      if (!call.is_object()) call = call_of(call);
      Json& function = call.contains("function") ? call["function"] : call;
      if (!function.contains("parameters") || function.contains("arguments")) continue;
      Json arguments = std::move(function["parameters"]);
      function.erase("parameters");
      function["arguments"] = std::move(arguments);
    }
  }

  void read_content(const char* key) {
    const auto content = turn.find("content");
    if (content == turn.end() || content->is_null()) {
      if (!turn.contains("tool_calls")) throw InputError("has no '{}'; fix or remove the row", key);
    } else if (content->is_array() && (!is_tool_answer(turn) || are_text_parts(*content))) {
      join_parts(Json(std::move(*content)));
    } else if (!content->is_string() && !is_tool_answer(turn)) {
      throw InputError("has {} as its '{}', where a string is needed; fix or remove the row",
                       describe_value(*content), key);
    } else if (!content->is_string() && !content->is_structured()) {
      *content = content->dump();
    } else if (content->is_array()) {
      refuse_media_parts(*content);
    }
  }

  static bool are_text_parts(const Json& list) {
    return !list.empty() && std::ranges::all_of(list, [](const Json& part) {
      return part.is_object() && part.value("type", Json()) == "text" && part.contains("text");
    });
  }

  void join_parts(const Json& parts) {
    std::string text;
    std::string reasoning;
    for (const Json& part : parts) {
      const Json type = part.is_object() ? part.value("type", Json("text")) : Json("text");
      const std::string kind = type.is_string() ? name_key(type.get_ref<const std::string&>()) : "";
      const bool is_reasoning = kind == "thinking" || kind == "reasoning";
      if (!is_reasoning && kind != "text" && kind != "inputtext" && kind != "outputtext") refuse_part(type);
      if (part.is_object()) refuse_media_in(part);
      const Json* words = &part;
      for (const char* key : {"value", "content", "thinking", "reasoning", "text"}) {
        if (part.contains(key) && part[key].is_string()) words = &part[key];
      }
      if (!words->is_string())
        throw InputError("has a part without a 'text' that is a string; fix or remove the row");
      (is_reasoning ? reasoning : text) += words->get_ref<const std::string&>();
    }
    turn["content"] = std::move(text);
    if (reasoning.empty()) return;
    if (turn.contains("reasoning_content"))
      throw InputError("has reasoning both in a part and beside; remove one");
    turn["reasoning_content"] = std::move(reasoning);
  }

  const Shortener& shorten_;
};

void add_turn(const Json& given, const Shortener& shorten, Turns& turns) {
  TurnReader reader(given, shorten);
  turns.are_rewritten = turns.are_rewritten || reader.is_rewritten;
  turns.add(std::move(reader.turn), reader.learned);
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
  text = text.substr(0, 32);
  const std::string key = name_key(text.substr(0, text.find_first_of("\"'")));
  return key == "role" || key == "content" || key == "from" || key == "value";
}

void read_turns(RowColumns& row, std::string_view name, const Shortener& shorten, Turns& turns) {
  const Json& list = row.required_nested(name);
  row.check_whole(name);
  if (!list.is_array() || list.empty()) {
    throw InputError("'{}' is {}, where a list of messages is needed; fix or remove the row",
                     excerpt(row.spelling_of(name)), list.is_array() ? "empty" : describe_value(list));
  }
  for (size_t index = 0; index < list.size(); ++index) {
    try {
      add_turn(list[index], shorten, turns);
    } catch (const InputError& error) {
      throw InputError("{}[{}] {}", excerpt(row.spelling_of(name)), index, error.what());
    }
  }
}

bool holds_messages(const Json* value) {
  if (value == nullptr || !value->is_string())
    return looks_like_turns(value) || (value != nullptr && value->is_object());
  // An answer's text may well be JSON of another kind.
  const std::string_view text = without_spaces_around(value->get_ref<const std::string&>());
  if (!looks_like_turns(value) && !text.starts_with('{')) return false;
  const Json whole = decoded(*value);
  if (whole.is_string()) return text.starts_with('[');
  const Json& first = whole.is_array() ? whole[0] : whole;
  return (first.contains("role") && first.contains("content")) ||
         (first.contains("from") && first.contains("value")) ||
         (first.contains("role") && first.contains("tool_calls"));
}

void read_answer(RowColumns& row, std::string_view name, const Shortener& shorten, Turns& turns) {
  if (const Json& given = row.required(name); given.is_string() && !holds_messages(&given))
    return turns.add(make_turn("assistant", shorten(row.string(name))));
  const Json& value = row.required_nested(name);
  if (!value.is_object()) return read_turns(row, name, shorten, turns);
  row.check_whole(name);
  try {
    add_turn(value, shorten, turns);
  } catch (const InputError& error) {
    throw InputError("'{}' {}", excerpt(row.spelling_of(name)), error.what());
  }
}

Json make_turn(std::string_view role, std::string_view content) {
  return {{"role", role}, {"content", content}};
}

bool opens_conversation(const Turns& turns) {
  const Json& role = turns.messages[0]["role"];
  return role == "user" || role == "system" || role == "developer";
}

bool is_tool_answer(const Json& message) { return message["role"] == "tool" || message["role"] == "ipython"; }

Json decoded(const Json& value) {
  if (!value.is_string()) return value;
  const std::string_view text = without_spaces_around(value.get_ref<const std::string&>());
  std::optional<Column> cell =
      text.starts_with('{') || text.starts_with('[') ? parse_cell(text) : std::nullopt;
  if (!cell || cell->is_cut) return value;
  return std::move(cell->value);
}

}  // namespace troupe
