#include "io/chat/chat_values.hpp"

#include <nlohmann/json.hpp>

#include "io/chat/jinja/printing.hpp"
#include "io/chat/jinja/strings.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::chat {
namespace {

using jinja::Label;
using jinja::Value;

class Converter {
 public:
  Converter() = default;
  Converter(Label::Kind kind, int32_t message, std::string_view field, std::vector<Source>& sources)
      : label_(Label{kind, message}), field_(field), sources_(&sources) {}

  Value convert(const Json& json, std::string_view key = {}) {
    const jinja::Descent descent(depth_, jinja::max_nesting, "the conversation's lists and objects");
    if (json.is_string()) return convert_string(json.get_ref<const std::string&>(), key);
    if (json.is_boolean()) return note_scalar(json.get<bool>(), key);
    if (json.is_number_unsigned()) return note_scalar(jinja::Integer(json.get<uint64_t>()), key);
    if (json.is_number_integer()) return note_scalar(jinja::Integer(json.get<int64_t>()), key);
    if (json.is_number_float()) return note_scalar(json.get<double>(), key);
    if (json.is_object()) return convert_object(json);
    if (!json.is_array()) return jinja::None{};
    jinja::Items items;
    for (const Json& item : json) items.push_back(convert(item, key));
    return {std::move(items), jinja::Flavor::list};
  }

  Value convert_string(std::string_view bytes, std::string_view key = {}) {
    if (const size_t bad = tokenizer::find_invalid_utf8(bytes); bad != std::string_view::npos)
      throw InputError("the conversation is not UTF-8 at '{}'", tokenizer::excerpt(bytes.substr(bad), 20));
    jinja::Text text(bytes);
    if (label_) {
      text.label(label_->kind, label_->message, 0, static_cast<int32_t>(sources_->size()));
      sources_->push_back({label_->message, field_, key, bytes, depth_ - 1});
    }
    saw_words_ = saw_words_ || !jinja::strip(bytes).empty();
    return text;
  }

  bool saw_words() const { return saw_words_; }

 private:
  // A template that shows the first few of a value's numbers shows them all.
  Value note_scalar(Value value, std::string_view key) {
    if (label_ && scalars_left_-- > 0)
      sources_->push_back(
          {label_->message, field_, key, {}, depth_ - 1, std::string(jinja::printed(value).bytes())});
    return value;
  }

  // Keys, and the types of parts, are not what a message says.
  Value convert_object(const Json& json) {
    jinja::Entries entries;
    for (const auto& entry : json.items()) {
      const bool type = entry.key() == "type" && entry.value().is_string();
      entries.emplace_back(Converter().convert_string(entry.key()),
                           type ? plain_value(entry.value()) : convert(entry.value(), entry.key()));
    }
    return Value(std::move(entries));
  }

  std::optional<Label> label_;
  std::string_view field_;
  std::vector<Source>* sources_ = nullptr;
  int64_t scalars_left_ = 8;
  int depth_ = 0;
  bool saw_words_ = false;
};

Message read_message(const Json& json, int32_t index, std::vector<Source>& sources) {
  if (!json.is_object())
    throw InputError("message {} is a JSON {}, where an object is needed", index + 1, json.type_name());
  Message message;
  jinja::Entries entries;
  for (const auto& entry : json.items()) {
    const std::string& key = entry.key();
    Converter converter(key == "role"      ? Label::Kind::role
                        : key == "content" ? Label::Kind::content
                                           : Label::Kind::field,
                        index, key, sources);
    const Value value = converter.convert(entry.value());
    if (key == "role" && value.text()) message.role = value.text()->bytes();
    if (key == "content") message.has_content = converter.saw_words();
    if (key == "tool_calls") message.has_tool_calls = converter.saw_words();
    entries.emplace_back(Converter().convert_string(key), value);
  }
  message.value = Value(std::move(entries));
  return message;
}

}  // namespace

Value plain_value(const Json& json) { return Converter().convert(json); }

std::string json_text_of(const Json& json) {
  jinja::Budget budget;
  return std::string(jinja::to_json(plain_value(json), {}, budget).bytes());
}

std::vector<Message> read_messages(const Json& messages, std::vector<Source>& sources) {
  if (!messages.is_array())
    throw InputError("the messages are a JSON {}, where a list is needed", messages.type_name());
  if (messages.empty()) throw InputError("the conversation has no messages");
  std::vector<Message> all;
  for (const Json& message : messages)
    all.push_back(read_message(message, static_cast<int32_t>(all.size()), sources));
  return all;
}

Value read_tools(const Json& tools, std::vector<Source>& sources) {
  return Converter(Label::Kind::tool, -1, "tools", sources).convert(tools);
}

}  // namespace troupe::chat
