#include "io/data/formats/faithful_rendering.hpp"

#include <functional>

#include "core/error.hpp"
#include "io/chat/chat_values.hpp"

namespace troupe {
namespace {

// Each changes one message, and returns whether it did.
using Rewrite = std::function<bool(Json& message)>;

bool encode_or_decode(Json& json, bool as_text) {
  const bool was_text = json.is_string();
  if (!as_text) json = decoded(json);
  if (as_text && json.is_structured()) json = chat::json_text_of(json);
  return json.is_string() != was_text;
}

Rewrite arguments_as_text(bool as_text) {
  return [as_text](Json& message) {
    if (!message.contains("tool_calls")) return false;
    bool changed = false;
    for (Json& call : message["tool_calls"]) {
      Json& function = call.contains("function") ? call["function"] : call;
      if (function.contains("arguments"))
        changed = encode_or_decode(function["arguments"], as_text) || changed;
    }
    return changed;
  };
}

Rewrite answers_as_text(bool as_text) {
  return [as_text](Json& message) {
    return is_tool_answer(message) && encode_or_decode(message["content"], as_text);
  };
}

Rewrite no_text_as(const Json& form, const Json& other_form) {
  return [form, other_form](Json& message) {
    if (!message.contains("tool_calls") || (message.contains("content") && message["content"] != other_form))
      return false;
    message["content"] = form;
    return true;
  };
}

Rewrite reasoning_under(const char* key) {
  return [key](Json& message) {
    for (const char* given : {"reasoning_content", "reasoning", "thinking", "thought"}) {
      if (message.contains(key) || !message.contains(given)) continue;
      Json reasoning = std::move(message[given]);
      message.erase(given);
      message[key] = std::move(reasoning);
      return true;
    }
    return false;
  };
}

bool developer_as_system(Json& message) {
  if (message["role"] != "developer") return false;
  message["role"] = "system";
  return true;
}

bool text_as_part(Json& message) {
  if (!message.contains("content") || !message["content"].is_string()) return false;
  message["content"] = Json::array({{{"type", "text"}, {"text", std::move(message["content"])}}});
  return true;
}

bool rewrite_all(const Rewrite& rewrite, Json& messages) {
  bool changed = false;
  for (Json& message : messages) changed = rewrite(message) || changed;
  return changed;
}

// For each way in which templates disagree, the forms that would change these messages.
std::vector<std::vector<Rewrite>> other_forms_of(const Json& messages) {
  std::vector<std::vector<Rewrite>> forms{
      {arguments_as_text(false), arguments_as_text(true)},
      {answers_as_text(false), answers_as_text(true)},
      {no_text_as(Json(), ""), no_text_as("", Json())},
      {reasoning_under("reasoning_content"), reasoning_under("thinking"), reasoning_under("reasoning")},
      {developer_as_system},
      {text_as_part}};
  for (std::vector<Rewrite>& choices : forms) {
    std::erase_if(choices, [&](const Rewrite& rewrite) {
      Json copy = messages;
      return !rewrite_all(rewrite, copy);
    });
  }
  return forms;
}

class FormSearch {
 public:
  FormSearch(const ChatTemplate& chat, const RenderingOptions& options) : chat_(chat), options_(options) {}

  // Returns the rendering if nothing is wrong with it.
  std::optional<RenderedChat> attempt(const Json& messages) {
    try {
      const Conversation conversation{messages, options_.tools, options_.variables};
      RenderedChat chat = options_.with_spans ? chat_.render_with_spans(conversation)
                                              : chat_.render_without_spans(conversation);
      if (!chat.garbled && !chat.dropped) return chat;
      if (chat.garbled && !garbled_) garbled_ = chat.garbled;
      if (!chat.garbled && !with_drop_) with_drop_.emplace(messages, std::move(chat));
    } catch (const InputError& error) {
      if (!error_) error_ = error.what();
    }
    return std::nullopt;
  }

  RenderedChat settle_for_less(Turns& turns) {
    if (with_drop_ && options_.allows_drops) {
      turns.are_rewritten |= turns.messages != with_drop_->first;
      turns.messages = std::move(with_drop_->first);
      return std::move(with_drop_->second);
    }
    if (with_drop_) {
      throw InputError(
          "the chat template {}, so the model would never see it; change the row, give a chat_template_path "
          "that "
          "keeps it, or pass --allow_dropped_content",
          *with_drop_->second.dropped);
    }
    if (garbled_)
      throw InputError("the chat template {}; change the row, or give another chat_template_path", *garbled_);
    throw InputError("{}", *error_);
  }

 private:
  const ChatTemplate& chat_;
  const RenderingOptions& options_;
  // The first of each.
  std::optional<std::pair<Json, RenderedChat>> with_drop_;
  std::optional<std::string> garbled_;
  std::optional<std::string> error_;
};

}  // namespace

RenderedChat render_faithfully(const ChatTemplate& chat, Turns& turns, const RenderingOptions& options) {
  FormSearch search(chat, options);
  if (std::optional<RenderedChat> rendered = search.attempt(turns.messages)) return std::move(*rendered);
  const std::vector<std::vector<Rewrite>> forms = other_forms_of(turns.messages);
  size_t combinations = 1;
  for (const std::vector<Rewrite>& choices : forms) combinations *= choices.size() + 1;
  for (size_t combination = 1; combination < combinations; ++combination) {
    Json messages = turns.messages;
    size_t rest = combination;
    for (const std::vector<Rewrite>& choices : forms) {
      if (const size_t choice = rest % (choices.size() + 1); choice > 0)
        rewrite_all(choices[choice - 1], messages);
      rest /= choices.size() + 1;
    }
    if (std::optional<RenderedChat> rendered = search.attempt(messages)) {
      turns.messages = std::move(messages);
      turns.are_rewritten = true;
      return std::move(*rendered);
    }
  }
  return search.settle_for_less(turns);
}

}  // namespace troupe
