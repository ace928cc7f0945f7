#include "io/chat/assistant_spans.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "io/chat/jinja/strings.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::chat {
namespace {

using jinja::Label;
using jinja::npos;
using jinja::Side;
using jinja::strip;
using jinja::Text;

// Sorts the ranges, and joins those that overlap.
std::vector<Range> in_order(std::vector<Range> ranges) {
  std::sort(ranges.begin(), ranges.end(), [](Range a, Range b) { return a.begin < b.begin; });
  std::vector<Range> joined;
  for (const Range range : ranges) {
    if (!joined.empty() && range.begin < joined.back().end)
      joined.back().end = std::max(joined.back().end, range.end);
    else
      joined.push_back(range);
  }
  return joined;
}

// Tells the bytes that messages said from those that the template wrote. A role counts as the template's.
class Provenance {
 public:
  Provenance(const Text& text, size_t messages) : bytes_(text.bytes()), turns_(messages) {
    for (const Label& label : text.labels()) {
      if (label.kind == Label::Kind::turn) turns_[label.message].push_back(label);
      if (label.kind == Label::Kind::content || label.kind == Label::Kind::field) said_.push_back(label);
    }
    std::sort(said_.begin(), said_.end(), [](const Label& a, const Label& b) { return a.begin < b.begin; });
  }

  std::string_view bytes(size_t begin, size_t end = npos) const { return bytes_.substr(begin, end - begin); }

  // The pieces of messages that overlap [begin, end), in order. They do not overlap each other.
  std::span<const Label> said(size_t begin = 0, size_t end = npos) const {
    const auto first =
        std::partition_point(said_.begin(), said_.end(), [&](auto& l) { return l.end <= begin; });
    return {first, std::partition_point(first, said_.end(), [&](auto& l) { return l.begin < end; })};
  }

  // What the template wrote between the last thing said and `end`, from `begin` at the earliest.
  std::string_view written_before(size_t end, size_t begin = 0) const {
    const auto earlier = said(begin, end);
    return bytes(earlier.empty() ? begin : std::min(end, earlier.back().end), end);
  }

  // What the template wrote between `begin` and the next thing said.
  std::string_view written_after(size_t begin) const {
    const auto later = said(begin);
    return bytes(begin, later.empty() ? npos : std::max(begin, later.front().begin));
  }

  // Where the tag ends, each time that the template itself wrote it within [begin, end).
  std::vector<size_t> ends_of_written(std::string_view tag, size_t begin, size_t end) const {
    std::vector<size_t> ends;
    for (size_t at = begin; (at = jinja::find_text(bytes(0, end), tag, at)) != npos; at += tag.size())
      if (said(at, at + tag.size()).empty()) ends.push_back(at + tag.size());
    return ends;
  }

  // The one pass of a loop that wrote more than whitespace for this message, if any did.
  std::optional<Label> turn(size_t message) const {
    std::optional<Label> found;
    for (const Label& pass : turns_[message]) {
      if (strip(bytes(pass.begin, pass.end)).empty()) continue;
      if (found) throw InputError("it writes message {} in more than one place", message + 1);
      found = pass;
    }
    return found;
  }

 private:
  std::string_view bytes_;
  std::vector<Label> said_;
  std::vector<std::vector<Label>> turns_;
};

// A generation prompt. Every turn starts with the header. The opening is a start on the reasoning, such as
// "<think>\n", or just whitespace, and a turn may depart from it.
struct Prompt {
  std::string header;
  std::string opening;
};

Prompt split_prompt(std::string_view prompt) {
  const size_t word = std::min(prompt.find("think"), prompt.find("thought"));
  const size_t tag = word == npos ? npos : prompt.find_last_of("<[", word);
  const std::string_view header = strip(prompt.substr(0, tag), Side::right);
  return {std::string(strip(header, Side::left)), std::string(prompt.substr(header.size()))};
}

// What the generation prompt adds to the messages before the turn, beyond how the template closes them
// anyway.
Prompt prompt_before(const Rendering& rendering, std::span<const Message> messages, const Provenance& whole,
                     const Label& turn) {
  const Text text = rendering.render(messages.first(turn.message), true);
  const std::string_view asked = Provenance(text, messages.size()).written_before(text.size());
  const std::string_view closing = whole.written_before(turn.begin);
  if (closing.starts_with(asked)) return {};
  const std::string_view shared = asked.starts_with(closing) ? closing : strip(closing, Side::right);
  if (!asked.starts_with(shared)) {
    throw InputError("it leads up to an assistant's turn with '{}', but to a generation prompt with '{}'",
                     tokenizer::excerpt(closing), tokenizer::excerpt(asked));
  }
  return split_prompt(asked.substr(shared.size()));
}

Message made_up_message(std::string_view role, int32_t index) {
  Text labelled_role(role);
  labelled_role.label(Label::Kind::role, index);
  Text content("Hello");
  content.label(Label::Kind::content, index);
  return {jinja::Value(jinja::Entries{{Text("role"), labelled_role}, {Text("content"), content}}),
          std::string(role)};
}

// A user's greeting and an assistant's answer, to ask the template what a conversation cannot show.
struct Greeting {
  explicit Greeting(const Rendering& rendering) : text(rendering.render(messages, false)) {}

  Label answer() const {
    if (const std::optional<Label> turn = provenance.turn(1)) return *turn;
    throw InputError("it does not write the messages one by one in a loop");
  }

  const Message messages[2] = {made_up_message("user", 0), made_up_message("assistant", 1)};
  const Text text;
  const Provenance provenance{text, 2};
};

// How a template writes tools' answers within the turn that called them, as Gemma 4's does.
struct InlineAnswers {
  std::string opening;  // The model writes this tag after its calls, and stops.
  std::string closing;  // The last answer ends with this tag, and the model goes on.
  Prompt prompt;        // For the message after the answers.
};

std::string final_tag(const Text& text) {
  const std::string_view bytes = strip(text.bytes(), Side::right);
  const size_t start = bytes.rfind('<');
  return std::string(bytes.ends_with('>') && start != npos ? bytes.substr(start) : "");
}

// Asks the template with a made-up call. Nothing if it writes the answer elsewhere, or not between tags.
std::optional<InlineAnswers> learn_inline_answers(const Rendering& rendering) {
  const Json exchange = Json::parse(R"([{"role": "user", "content": "Hello"},
      {"role": "assistant", "content": "",
       "tool_calls": [{"id": "000000001", "type": "function", "function": {"name": "greet", "arguments": {}}}]},
      {"role": "tool", "tool_call_id": "000000001", "name": "greet", "content": "Hello"}])");
  std::vector<Source> sources;
  const std::vector<Message> messages = read_messages(exchange, sources);
  try {
    const Text answered = rendering.render(messages, false);
    const Provenance provenance(answered, messages.size());
    const std::optional<Label> turn = provenance.turn(1);
    const auto is_answer = [](const Label& piece) { return piece.message == 2; };
    if (!turn || std::ranges::none_of(provenance.said(turn->begin, turn->end), is_answer))
      return std::nullopt;
    const Text prompted = rendering.render(messages, true);
    if (!prompted.bytes().starts_with(answered.bytes())) return std::nullopt;
    InlineAnswers found{final_tag(rendering.render(std::span(messages).first(2), false)), final_tag(answered),
                        split_prompt(prompted.bytes().substr(answered.size()))};
    if (found.opening.empty() || found.closing.empty() || found.opening == found.closing) return std::nullopt;
    return found;
  } catch (const InputError&) {
    return std::nullopt;  // It wants more than this conversation has.
  }
}

class SpanFinder {
 public:
  explicit SpanFinder(const Rendering& rendering)
      : rendering_(rendering), messages_(rendering.messages), text_(rendering.text, messages_.size()) {}

  std::vector<Range> run() {
    std::vector<Range> spans;
    std::vector<Range> turns;
    const auto add = [&](size_t begin, size_t end, size_t index) {
      check_only_assistant(begin, end, index);
      if (begin < end) spans.push_back({static_cast<int64_t>(begin), static_cast<int64_t>(end)});
    };
    const Prompt* after_answers =
        nullptr;  // Set while only tools have spoken since a turn that holds answers.
    for (size_t index = 0; index < messages_.size(); ++index) {
      const std::optional<Label> turn = messages_[index].from_assistant() ? text_.turn(index) : std::nullopt;
      if (!turn && messages_[index].role != "tool") after_answers = nullptr;
      if (!turn) continue;
      const Prompt& prompt = after_answers != nullptr ? *after_answers : prompt_for(*turn);
      const size_t begin = after_opening(after_header(*turn, prompt.header), *turn, prompt.opening);
      const size_t end = end_of(*turn, begin, prompt);
      const std::optional<Range> answers = answers_within(begin, end, index);
      after_answers = answers ? &inline_answers_->prompt : nullptr;
      if (answers) {
        add(begin, answers->begin, index);
        add(answers->end, end, index);
      } else {
        add(begin, end, index);
        check_no_wordless_answer(index);
      }
      turns.push_back({static_cast<int64_t>(turn->begin), static_cast<int64_t>(turn->end)});
    }
    check_nothing_outside(in_order(std::move(turns)));
    return in_order(std::move(spans));
  }

 private:
  const Greeting& greeting() {
    if (!greeting_) greeting_.emplace(rendering_);
    return *greeting_;
  }

  // The prompt may depend on who spoke last, so it is learnt once for each role that an assistant follows.
  const Prompt& prompt_for(const Label& turn) {
    const auto earlier = text_.said(0, turn.begin);
    const bool measurable = !earlier.empty() && earlier.back().message == turn.message - 1;
    const std::optional<std::string> role =
        measurable ? std::optional(messages_[turn.message - 1].role) : std::nullopt;
    if (!prompts_.contains(role)) {
      prompts_[role] = measurable ? prompt_before(rendering_, messages_, text_, turn)
                                  : prompt_before(rendering_, greeting().messages, greeting().provenance,
                                                  greeting().answer());
    }
    return prompts_[role];
  }

  // The first turn may hold a start token or a system prompt before its header. Only the template's own
  // bytes, before the assistant's first word, can be the header.
  size_t after_header(const Label& turn, std::string_view header) const {
    if (header.empty()) {
      if (turn.message == 0)
        throw InputError("nothing marks where the first message, an assistant's, starts");
      return turn.begin;
    }
    size_t from = turn.begin;
    const auto look_until = [&](size_t end) { return jinja::find_text(text_.bytes(0, end), header, from); };
    size_t limit = turn.end;
    for (const Label& piece : text_.said(turn.begin, turn.end)) {
      if (piece.message == turn.message || look_until(piece.begin) != npos) {
        limit = piece.begin;
        break;
      }
      from = piece.end;
    }
    if (const size_t found = look_until(limit); found != npos) return found + header.size();
    throw InputError("the turn of message {} does not start with the generation prompt '{}'",
                     turn.message + 1, tokenizer::excerpt(header));
  }

  // A turn that departs from the opening was not written after it, and shares only its leading whitespace.
  size_t after_opening(size_t begin, const Label& turn, std::string_view opening) const {
    const auto written_at = [&](size_t at) { return text_.written_after(at).substr(0, turn.end - at); };
    const std::string_view space =
        opening.substr(0, opening.size() - strip(opening, Side::left, " \n").size());
    if (!text_.bytes(begin, turn.end).starts_with(opening))
      return begin + (written_at(begin).starts_with(space) ? space.size() : 0);
    // With no reasoning, "<think>\n" runs on into "\n</think>", and the two newlines make one token.
    const size_t end = begin + opening.size();
    return opening.ends_with(">\n") && written_at(end).starts_with('\n') ? end + 1 : end;
  }

  size_t end_of(const Label& turn, size_t begin, const Prompt& prompt) {
    const std::string_view closing = text_.written_before(turn.end, begin);
    const std::string_view next = text_.written_after(turn.end);
    const bool last = static_cast<size_t>(turn.message) + 1 == messages_.size();
    // Some templates write the generation prompt in the loop's last pass,
    if (last && rendering_.has_generation_prompt && !prompt.header.empty()) {
      const std::string asked = prompt.header + prompt.opening;
      if (closing.ends_with(asked)) return turn.end - asked.size();
    }
    // and some write the end token after the loop, or at the start of the next pass.
    const std::string_view eos = rendering_.eos_token;
    if (next.starts_with(eos) && closing.find(eos) == npos) return turn.end + eos.size();
    // The tags after a tool call may close just the call, so a plain answer has to show whether turns are
    // closed.
    const auto is_open = [&] {
      if (!messages_[turn.message].has_tool_calls) return closing.empty();
      return greeting().provenance.written_before(greeting().answer().end).empty();
    };
    if (next.starts_with('<') && is_open()) {
      throw InputError(
          "nothing closes the turn of message {}, so '{}' may be its end or the next turn's start",
          turn.message + 1, tokenizer::excerpt(next, 20));
    }
    return turn.end;
  }

  // What follows the first opening tag, as far as the last closing one. Only the template's own bytes count.
  std::optional<Range> answers_within(size_t begin, size_t end, size_t index) {
    const size_t next = index + 1;
    const bool is_answered = next < messages_.size() && messages_[next].role == "tool" && !text_.turn(next);
    // Gemma's own form keeps the answers in the assistant's message.
    if (!is_answered && messages_[index].value.dict()->find("tool_responses") == nullptr) return std::nullopt;
    if (!std::exchange(has_asked_for_answers_, true)) inline_answers_ = learn_inline_answers(rendering_);
    if (!inline_answers_) return std::nullopt;
    const std::vector<size_t> openings = text_.ends_of_written(inline_answers_->opening, begin, end);
    const std::vector<size_t> closings = text_.ends_of_written(inline_answers_->closing, begin, end);
    if (openings.empty() || closings.empty() || closings.back() < openings.front()) return std::nullopt;
    return Range{static_cast<int64_t>(openings.front()), static_cast<int64_t>(closings.back())};
  }

  void check_only_assistant(size_t begin, size_t end, size_t index) const {
    for (const Label& piece : text_.said(begin, end))
      if (!messages_[piece.message].from_assistant())
        throw InputError("it writes message {} inside the turn of message {}", piece.message + 1, index + 1);
  }

  // A message without words, such as a tool's answer of one number, leaves no label to go by.
  void check_no_wordless_answer(size_t index) const {
    const size_t next = index + 1;
    if (next < messages_.size() && !messages_[next].from_assistant() && !messages_[next].has_content &&
        !text_.turn(next))
      throw InputError("it may write message {} inside the turn of message {}", next + 1, index + 1);
  }

  // Only a field may be repeated elsewhere, as the name of a tool is above its answer.
  void check_nothing_outside(const std::vector<Range>& turns) const {
    for (const Label& piece : text_.said()) {
      if (!messages_[piece.message].from_assistant()) continue;
      const auto begin = static_cast<int64_t>(piece.begin);
      const auto turn =
          std::partition_point(turns.begin(), turns.end(), [&](Range r) { return r.end <= begin; });
      if (turn != turns.end() && turn->contains(begin) && static_cast<int64_t>(piece.end) <= turn->end)
        continue;
      if (piece.kind == Label::Kind::content || !text_.turn(piece.message))
        throw InputError("it writes message {} outside a loop's pass over that message", piece.message + 1);
    }
  }

  const Rendering& rendering_;
  std::span<const Message> messages_;
  Provenance text_;
  std::optional<Greeting> greeting_;
  std::map<std::optional<std::string>, Prompt> prompts_;
  bool has_asked_for_answers_ = false;
  std::optional<InlineAnswers> inline_answers_;
};

}  // namespace

std::vector<Range> marked_spans(const Text& text) {
  std::vector<Range> marks;
  for (const Label& label : text.labels())
    if (label.kind == Label::Kind::generation)
      marks.push_back({static_cast<int64_t>(label.begin), static_cast<int64_t>(label.end)});
  return in_order(std::move(marks));
}

std::vector<Range> inferred_spans(const Rendering& rendering) { return SpanFinder(rendering).run(); }

}  // namespace troupe::chat
