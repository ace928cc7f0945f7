#include "io/tokenizer/pre_tokenizer.hpp"

#include "core/error.hpp"
#include "io/tokenizer/byte_alphabet.hpp"
#include "io/tokenizer/pattern.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::tokenizer {
namespace {

// What a ByteLevel step with use_regex splits by: GPT-2's pattern.
constexpr std::string_view byte_level_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// What becomes of a delimiter.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

using Finder = std::function<void(std::string_view text, std::vector<Range>& matches)>;

// Cuts each word into stretches, which are the matches and the gaps between them, and joins or drops those.
struct Split {
  Finder find;
  Behavior behavior = Behavior::isolated;
  bool invert = false;  // The gaps are the delimiters.

  void operator()(Words& words) const {
    std::vector<Range> result;
    std::vector<Range> matches;
    for (const Range word : words.ranges) {
      matches.clear();
      find(words[word], matches);
      cut(word, matches, result);
    }
    std::erase_if(result, [](Range range) { return range.empty(); });
    words.ranges = std::move(result);
  }

  void cut(Range word, const std::vector<Range>& matches, std::vector<Range>& result) const {
    const size_t first = result.size();
    bool after_delimiter = false;
    int64_t done = word.begin;
    const auto take = [&](int64_t end, bool is_delimiter) {
      if (result.size() > first && joins(after_delimiter, is_delimiter)) {
        result.back().end = end;
      } else if (!is_delimiter || behavior != Behavior::removed) {
        result.push_back({done, end});
      }
      after_delimiter = is_delimiter;
      done = end;
    };
    for (const Range match : matches) {
      if (word.begin + match.begin > done) take(word.begin + match.begin, invert);
      take(word.begin + match.end, !invert);
    }
    if (done < word.end) take(word.end, invert);
  }

  bool joins(bool left_is_delimiter, bool right_is_delimiter) const {
    switch (behavior) {
      case Behavior::merged_with_previous: return !left_is_delimiter && right_is_delimiter;
      case Behavior::merged_with_next: return left_is_delimiter && !right_is_delimiter;
      case Behavior::contiguous: return left_is_delimiter == right_is_delimiter;
      default: return false;
    }
  }
};

Finder finder_for(const Pattern& pattern) { return std::bind_front(&Pattern::find_all, pattern); }

void find_digits(std::string_view text, std::vector<Range>& matches) {
  for (size_t offset = 0; offset < text.size();) {
    const auto start = static_cast<int64_t>(offset);
    if (is_numeric(next_character(text, offset))) matches.push_back({start, static_cast<int64_t>(offset)});
  }
}

// Replaces each word by what `append(word, text)` appends.
template <class Append>
void rewrite(Words& words, Append append) {
  std::string text;
  text.reserve(words.text.size() * 2);
  for (Range& range : words.ranges) {
    const int64_t begin = std::ssize(text);
    append(words[range], text);
    range = {begin, std::ssize(text)};
  }
  words.text = std::move(text);
}

void add_prefix_spaces(Words& words) {
  rewrite(words, [](std::string_view word, std::string& text) {
    if (!word.starts_with(' ')) text += ' ';
    text += word;
  });
}

Behavior read_behavior(const Component& component) {
  const std::string& name = component.text();
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  component.refuse(
      fmt::format("is {}, not one of Removed, Isolated, MergedWithPrevious, MergedWithNext and Contiguous",
                  excerpt(name)));
}

Pattern read_pattern(const Component& component) {
  component.allow_only({"String", "Regex"});
  const bool is_literal = component["Regex"].is_null();
  const std::string& source = component[is_literal ? "String" : "Regex"].text();
  try {
    return is_literal ? Pattern::literal(source) : Pattern::expression(source);
  } catch (const InputError& error) {
    component.refuse(
        fmt::format("cannot be used: {}; tokenise the rows yourself and give input_ids", error.what()));
  }
}

}  // namespace

PreTokenizer::PreTokenizer(const Component& component) {
  if (!component.is_null()) add(component);
}

void PreTokenizer::add(const Component& component) {
  const std::string& type = component.type();
  if (type == "Sequence") {
    component.allow_only({"pretokenizers"});
    const Component steps = component["pretokenizers"];
    for (const Component& step : steps.items()) add(step);
  } else if (type == "Split") {
    component.allow_only({"pattern", "behavior", "invert"});
    steps_.emplace_back(Split{finder_for(read_pattern(component["pattern"])),
                              read_behavior(component["behavior"]), component["invert"].flag(false)});
  } else if (type == "Digits") {
    component.allow_only({"individual_digits"});
    const bool individual = component["individual_digits"].flag(false);
    steps_.emplace_back(Split{find_digits, individual ? Behavior::isolated : Behavior::contiguous});
  } else if (type == "ByteLevel") {
    add_byte_level(component);
  } else {
    component.refuse_type("ByteLevel, Digits, Split and Sequence");
  }
}

void PreTokenizer::add_byte_level(const Component& component) {
  // trim_offsets changes no id.
  component.allow_only({"add_prefix_space", "use_regex", "trim_offsets"});
  if (component["add_prefix_space"].flag(true)) steps_.emplace_back(add_prefix_spaces);
  if (component["use_regex"].flag(true))
    steps_.emplace_back(Split{finder_for(Pattern::expression(byte_level_pattern))});
  steps_.emplace_back([](Words& words) { rewrite(words, spell_bytes); });
  is_byte_level_ = true;
}

Words PreTokenizer::split(std::string_view text) const {
  if (text.empty()) return {};
  Words words{std::string(text), {{0, std::ssize(text)}}};
  for (const auto& step : steps_) step(words);
  return words;
}

}  // namespace troupe::tokenizer
