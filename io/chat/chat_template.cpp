#include "io/chat/chat_template.hpp"

#include <nlohmann/json.hpp>

#include "io/chat/assistant_spans.hpp"
#include "io/chat/fidelity.hpp"
#include "io/chat/jinja/evaluator.hpp"
#include "io/chat/jinja/syntax.hpp"
#include "io/chat/template_files.hpp"

namespace troupe {
namespace {

using chat::Message;
using jinja::Label;
using jinja::Text;

bool is_given(const Json* json) { return json && !json->is_null(); }

// A template that does not parse is refused only when a conversation needs it.
struct Candidate {
  std::optional<jinja::Program> program;
  std::string refusal;

  const jinja::Program& get() const {
    if (!program) throw InputError("{}", refusal);
    return *program;
  }
};

// One conversation's template, with all its variables but the messages.
struct Renderer {
  const jinja::Program& program;
  jinja::Variables variables;

  Text operator()(std::span<const Message> messages, bool add_generation_prompt) const {
    jinja::Items values;
    for (const Message& message : messages) values.push_back(message.value);
    jinja::Variables all = variables;
    all.emplace_back("messages", jinja::Value(std::move(values), jinja::Flavor::list));
    all.emplace_back("add_generation_prompt", add_generation_prompt);
    return jinja::render(program, std::move(all));
  }

  std::string_view eos_token() const {
    std::string_view token;
    for (const auto& [name, value] : variables)
      if (name == "eos_token" && value.text()) token = value.text()->bytes();
    return token;
  }
};

void add_row_variables(jinja::Variables& variables, const Json& given) {
  if (!given.is_object())
    throw InputError("chat_template_kwargs is a JSON {}, where an object is needed", given.type_name());
  for (auto entry = given.begin(); entry != given.end(); ++entry) {
    if (entry.key() == "messages" || entry.key() == "add_generation_prompt")
      throw InputError("chat_template_kwargs cannot set '{}'; remove it", entry.key());
    variables.emplace_back(entry.key(), chat::plain_value(entry.value()));
  }
}

RenderedChat describe(const Text& text, std::span<const Message> messages,
                      std::span<const chat::Source> sources) {
  RenderedChat rendered{.text = std::string(text.bytes()),
                        .said = std::vector<std::vector<Range>>(messages.size()),
                        .dropped = chat::find_dropped(text, messages, sources),
                        .garbled = chat::find_garbled(text, messages, sources)};
  for (const Label& label : text.labels()) {
    if (label.kind == Label::Kind::content || label.kind == Label::Kind::field)
      rendered.said[label.message].push_back(
          {static_cast<int64_t>(label.begin), static_cast<int64_t>(label.end)});
  }
  return rendered;
}

}  // namespace

struct ChatTemplate::Parts {
  Candidate plain;
  std::optional<Candidate> with_tools;
  std::map<std::string, std::string> special_tokens;

  Renderer renderer_for(const Conversation& conversation, std::vector<chat::Source>& sources) const {
    const bool has_tools = is_given(conversation.tools);
    if (has_tools && !conversation.tools->is_array())
      throw InputError("the tools are a JSON {}, where a list is needed", conversation.tools->type_name());
    Renderer renderer{has_tools && with_tools ? with_tools->get() : plain.get()};
    renderer.variables = {
        {"tools", has_tools ? chat::read_tools(*conversation.tools, sources) : jinja::None{}},
        {"documents", jinja::None{}}};
    for (const auto& [name, token] : special_tokens)
      renderer.variables.emplace_back(name, chat::plain_value(token));
    if (is_given(conversation.variables)) add_row_variables(renderer.variables, *conversation.variables);
    return renderer;
  }
};

ChatTemplate::ChatTemplate(const std::filesystem::path& source,
                           std::map<std::string, std::string> special_tokens, const std::string& original) {
  const auto templates = chat::find_templates(source);
  auto parts = std::make_shared<Parts>(Parts{.special_tokens = std::move(special_tokens)});
  if (const auto found = templates.find("tool_use"); found != templates.end()) {
    try {
      parts->with_tools = Candidate{jinja::parse(found->second.text, found->second.origin)};
    } catch (const InputError& error) {
      parts->with_tools = Candidate{.refusal = error.what()};
    }
  }
  if (const auto found = templates.find("default"); found != templates.end()) {
    parts->plain.program =
        jinja::parse(found->second.text, original.empty() ? found->second.origin : original);
  } else {
    parts->plain.refusal = fmt::format(
        "none of the chat templates in {} is named \"default\"; save the one to use as a Jinja file, and set "
        "chat_template_path to it",
        source.string());
    if (!parts->with_tools) parts->plain.get();
  }
  parts_ = std::move(parts);
}

std::string ChatTemplate::render(const Conversation& conversation) const {
  std::vector<chat::Source> sources;
  const std::vector<Message> messages = chat::read_messages(conversation.messages, sources);
  return std::string(
      parts_->renderer_for(conversation, sources)(messages, conversation.add_generation_prompt).bytes());
}

RenderedChat ChatTemplate::render_without_spans(const Conversation& conversation) const {
  std::vector<chat::Source> sources;
  const std::vector<Message> messages = chat::read_messages(conversation.messages, sources);
  const Text text = parts_->renderer_for(conversation, sources)(messages, conversation.add_generation_prompt);
  return describe(text, messages, sources);
}

RenderedChat ChatTemplate::render_with_spans(const Conversation& conversation) const {
  std::vector<chat::Source> sources;
  const std::vector<Message> messages = chat::read_messages(conversation.messages, sources);
  const Renderer renderer = parts_->renderer_for(conversation, sources);
  const Text text = renderer(messages, conversation.add_generation_prompt);
  RenderedChat rendered = describe(text, messages, sources);
  try {
    rendered.assistant = renderer.program.marks_generation
                             ? chat::marked_spans(text)
                             : chat::inferred_spans({text, messages, conversation.add_generation_prompt,
                                                     renderer.eos_token(), std::cref(renderer)});
  } catch (const InputError& error) {
    throw InputError(
        "troupe cannot tell the assistant's text in the chat template {}: {}; put "
        "{{% generation %}} and {{% endgeneration %}} around that text in a copy, and set chat_template_path "
        "to it",
        renderer.program.origin, error.what());
  }
  return rendered;
}

}  // namespace troupe
