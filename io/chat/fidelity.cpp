#include "io/chat/fidelity.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "core/letter_case.hpp"
#include "io/chat/jinja/strings.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::chat {
namespace {

using jinja::Label;
using jinja::npos;
using jinja::Text;

// Templates take tags and switches out of a message, and write their own.
size_t size_of_marker(std::string_view text) {
  for (const std::string_view marker : {"[THINK]", "[/THINK]", "/think", "/no_think", "/system_override"}) {
    if (text.starts_with(marker)) return marker.size();
  }
  constexpr size_t longest_tag = 24;
  const size_t end = text.starts_with('<') ? text.substr(0, longest_tag).find_first_of("<> \n", 1) : npos;
  return end != npos && text[end] == '>' ? end + 1 : 0;
}

// The characters that are neither white space nor part of a marker.
size_t substance_of(std::string_view text) {
  size_t count = 0;
  for (size_t offset = 0; offset < text.size();) {
    const size_t marker = size_of_marker(text.substr(offset));
    offset += marker;
    if (marker == 0 && !tokenizer::is_space(tokenizer::next_character(text, offset))) ++count;
  }
  return count;
}

std::string_view bytes_of(const Text& text, const Label& label) {
  return text.bytes().substr(label.begin, label.end - label.begin);
}

bool is_reasoning(const Source& source) {
  return source.field == "reasoning_content" || source.field == "reasoning" || source.field == "thinking" ||
         source.field == "thought";
}

bool is_json_text(const Source& source, std::span<const Message> messages) {
  const bool is_call = source.field == "tool_calls" && source.key == "arguments" && source.depth <= 3;
  const bool is_result =
      source.field == "content" && source.depth == 0 &&
      (messages[source.message].role == "tool" || messages[source.message].role == "ipython");
  const std::string_view text = jinja::strip(source.text);
  return (is_call || is_result) && (text.starts_with('{') || text.starts_with('[')) && Json::accept(text);
}

class DropFinder {
 public:
  DropFinder(const Text& text, std::span<const Message> messages, std::span<const Source> sources)
      : text_(text.bytes()),
        messages_(messages),
        sources_(sources),
        kept_(sources.size()),
        turns_(messages.size()) {
    for (const Label& label : text.labels()) {
      if (label.source >= 0) kept_[label.source].push_back(bytes_of(text, label));
      if (label.kind == Label::Kind::turn && !jinja::strip(bytes_of(text, label)).empty())
        turns_[label.message] = bytes_of(text, label);
    }
    for (int32_t index = 0, question = -1; index < std::ssize(messages); ++index) {
      if (messages[index].role == "user") question = index;
      if (!messages[index].from_assistant()) continue;
      last_answer_ = index;
      last_question_ = question;
    }
  }

  std::optional<std::string> run() {
    for (size_t index = 0; index < sources_.size(); ++index) {
      if (std::optional<std::string> what = dropped_of(index)) return "drops " + *what;
    }
    // A template that shows the last answer's reasoning drops that of its tool calls on purpose.
    if (!keeps_reasoning_.empty() && !keeps_reasoning_.rbegin()->second)
      return fmt::format("drops the reasoning of message {}", keeps_reasoning_.rbegin()->first + 1);
    return std::nullopt;
  }

 private:
  // Some servers save the same reasoning under two keys, of which one is enough.
  void note_reasoning(int32_t message, bool is_kept) {
    if (message > last_question_) keeps_reasoning_[message] |= is_kept;
  }

  std::optional<std::string> dropped_of(size_t index) {
    const Source& source = sources_[index];
    if (source.message < 0) {
      // How much of a tool's schema to show is the template's choice.
      if (source.key != "name" || source.depth > 3 || source.text.empty() || keeps(index, source.text))
        return std::nullopt;
      return fmt::format("'{}' from the row's tools", tokenizer::excerpt(source.text));
    }
    if (source.field == "tool_calls") {
      const bool is_id = source.depth == 2 && (source.key.ends_with("id") || source.key == "index");
      if (is_id || keeps(index, source.text)) return std::nullopt;
      return fmt::format("'{}' from the tool calls of message {}",
                         tokenizer::excerpt(source.scalar.empty() ? source.text : source.scalar, 30),
                         source.message + 1);
    }
    const Message& message = messages_[source.message];
    if (is_reasoning(source) && substance_of(source.text) > 0)
      note_reasoning(source.message, keeps(index, source.text));
    const bool is_said = source.field == "content" || source.field == "function_calls" ||
                         source.field == "refusal" ||
                         (source.field == "tool_plan" && source.message == last_answer_);
    if (!is_said) return std::nullopt;
    const size_t answer = message.from_assistant() ? end_of_reasoning(source.text) : 0;
    const bool is_whole = keeps(index, source.text);
    if (substance_of(source.text.substr(0, answer)) > 0) note_reasoning(source.message, is_whole);
    if (is_whole || (answer > 0 && keeps(index, source.text.substr(answer)))) return std::nullopt;
    return fmt::format("{} of message {}, whose role is '{}'", kept_[index].empty() ? "the text" : "part",
                       source.message + 1, tokenizer::excerpt(message.role));
  }

  bool keeps(size_t source, std::string_view wanted) const {
    if (const std::string& scalar = sources_[source].scalar; !scalar.empty()) {
      const std::string_view turn = turns_[sources_[source].message];
      const std::string_view place = turn.empty() ? text_ : turn;
      return place.find(scalar) != npos || place.find(lower_case(scalar)) != npos;
    }
    const std::vector<std::string_view>& pieces = kept_[source];
    if (pieces.size() == 1 && jinja::strip(pieces[0]) == jinja::strip(wanted)) return true;
    std::string kept;
    for (const std::string_view piece : pieces) kept += piece;
    return substance_of(kept) >= substance_of(wanted);
  }

  std::string_view text_;
  std::span<const Message> messages_;
  std::span<const Source> sources_;
  std::vector<std::vector<std::string_view>> kept_;  // By source.
  std::vector<std::string_view> turns_;              // By message, if a loop wrote it.
  int32_t last_answer_ = -1;
  int32_t last_question_ = -1;               // Before that answer.
  std::map<int32_t, bool> keeps_reasoning_;  // By message, since that question.
};

// The message that a printed value is part of. Templates print tools so on purpose.
std::optional<int32_t> message_printed_in(const Label& printed, const Text& text,
                                          std::span<const Message> messages) {
  std::optional<int32_t> turn;
  for (const Label& label : text.labels()) {
    if (label.end <= printed.begin || printed.end <= label.begin) continue;
    if (label.kind == Label::Kind::tool) return std::nullopt;
    if (label.kind == Label::Kind::content || label.kind == Label::Kind::field) return label.message;
    if (label.kind == Label::Kind::turn && !turn) turn = label.message;
  }
  if (!turn) return std::nullopt;
  // The value has no string to tell whose it is.
  const Message& message = messages[*turn];
  const jinja::Value* content = message.value.dict()->find("content");
  const std::string_view bytes = bytes_of(text, printed);
  if (bytes == "None") return content != nullptr && content->is_none() ? turn : std::nullopt;
  const bool is_structured = message.has_tool_calls || (content != nullptr && content->text() == nullptr);
  return is_structured && bytes.size() > 2 ? turn : std::nullopt;
}

}  // namespace

std::optional<std::string> find_dropped(const Text& text, std::span<const Message> messages,
                                        std::span<const Source> sources) {
  return DropFinder(text, messages, sources).run();
}

std::optional<std::string> find_garbled(const Text& text, std::span<const Message> messages,
                                        std::span<const Source> sources) {
  // Each costs a pass over all labels, and a template is not trusted to print few.
  int printed_left = 256;
  for (const Label& label : text.labels()) {
    if (label.kind == Label::Kind::python && printed_left-- > 0) {
      if (const std::optional<int32_t> message = message_printed_in(label, text, messages))
        return fmt::format("prints part of message {} as the Python value {}", *message + 1,
                           tokenizer::excerpt(bytes_of(text, label), 40));
    }
    if (label.source >= 0 && label.begin > 0 && text.bytes()[label.begin - 1] == '"' &&
        text.bytes().substr(label.end).starts_with('"') && is_json_text(sources[label.source], messages))
      return fmt::format("encodes the JSON text in message {} a second time", label.message + 1);
  }
  return std::nullopt;
}

size_t end_of_reasoning(std::string_view content) {
  size_t end = 0;
  for (const std::string_view tag : {"</think>", "</thinking>", "</reasoning>", "[/THINK]", "<channel|>"}) {
    if (const size_t found = content.rfind(tag); found != npos) end = std::max(end, found);
  }
  return end;
}

}  // namespace troupe::chat
