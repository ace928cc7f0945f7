#include "io/tokenizer/pre_tokenizer.hpp"

#include "core/error.hpp"
#include "io/tokenizer/byte_alphabet.hpp"
#include "io/tokenizer/metaspace.hpp"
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

// Each character of the class is a match of its own.
template <bool (*is_member)(char32_t)>
void find_each(std::string_view text, std::vector<Range>& matches) {
  for (size_t offset = 0; offset < text.size();) {
    const size_t start = offset;
    if (is_member(next_character(text, offset))) matches.push_back(range_of(start, offset));
  }
}

// Replaces each word by what `append(from, word, text)` appends.
template <class Append>
void rewrite(Words& words, Append append) {
  TracedText text;
  text.bytes.reserve(words.text.bytes.size() * 2);
  for (Range& range : words.ranges) {
    const size_t begin = text.bytes.size();
    append(words.text, range, text);
    range = range_of(begin, text.bytes.size());
  }
  words.text = std::move(text);
}

void add_prefix_spaces(Words& words) {
  rewrite(words, [](const TracedText& from, Range word, TracedText& text) {
    if (!from[word].starts_with(' ')) text.bytes += ' ';
    text.attribute(from, {word.begin, word.begin + 1});
    text.append(from, word);
  });
}

void spell_words(Words& words) {
  rewrite(words, [](const TracedText& from, Range word, TracedText& text) {
    if (!from.is_traced()) return spell_bytes(from[word], text.bytes);
    for (int64_t at = word.begin; at < word.end; ++at) {
      spell_bytes(from[{at, at + 1}], text.bytes);
      text.attribute(from, {at, at + 1});
    }
  });
}

void mark_spaces(const Metaspace& metaspace, Words& words) {
  rewrite(words, [&](const TracedText& from, Range word, TracedText& text) {
    const auto put_marker = [&](int64_t at) {
      text.bytes += metaspace.marker;
      text.attribute(from, {at, at + 1});
    };
    const bool wants_marker = metaspace.prepend == Metaspace::Prepend::first
                                  ? from.source_of(word).begin == 0
                                  : metaspace.prepend == Metaspace::Prepend::always;
    if (wants_marker && !from[word].starts_with(' ') && !from[word].starts_with(metaspace.marker))
      put_marker(word.begin);
    int64_t done = word.begin;
    for (int64_t at = word.begin; at < word.end; ++at) {
      if (from.bytes[at] != ' ') continue;
      text.append(from, {done, at});
      put_marker(at);
      done = at + 1;
    }
    text.append(from, {done, word.end});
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

}  // namespace

PreTokenizer::PreTokenizer(const Component& component) {
  component.for_each_step("pretokenizers", [this](const Component& step) { add(step); });
}

void PreTokenizer::add(const Component& component) {
  const std::string& type = component.type();
  if (type == "Split") {
    component.allow_only({"pattern", "behavior", "invert"});
    steps_.emplace_back(Split{finder_for(Pattern::read(component["pattern"])),
                              read_behavior(component["behavior"]), component["invert"].flag(false)});
  } else if (type == "Digits") {
    component.allow_only({"individual_digits"});
    const bool individual = component["individual_digits"].flag(false);
    steps_.emplace_back(Split{find_each<is_numeric>, individual ? Behavior::isolated : Behavior::contiguous});
  } else if (type == "ByteLevel") {
    add_byte_level(component);
  } else if (type == "Metaspace") {
    add_metaspace(component);
  } else if (type == "WhitespaceSplit" || type == "Whitespace" || type == "BertPreTokenizer") {
    component.allow_only({});
    steps_.emplace_back(Split{find_each<is_space>, Behavior::removed});
    if (type == "Whitespace") steps_.emplace_back(Split{find_each<is_word_character>, Behavior::contiguous});
    if (type == "BertPreTokenizer") steps_.emplace_back(Split{find_each<is_punctuation>});
  } else if (type == "Punctuation") {
    component.allow_only({"behavior"});
    const Component behavior = component["behavior"];
    steps_.emplace_back(
        Split{find_each<is_punctuation>, behavior.is_null() ? Behavior::isolated : read_behavior(behavior)});
  } else if (type == "CharDelimiterSplit") {
    component.allow_only({"delimiter"});
    steps_.emplace_back(
        Split{finder_for(Pattern::literal(component["delimiter"].character())), Behavior::removed});
  } else {
    component.refuse_type(
        "BertPreTokenizer, ByteLevel, CharDelimiterSplit, Digits, Metaspace, Punctuation, Split, Whitespace, "
        "WhitespaceSplit and Sequence");
  }
}

void PreTokenizer::add_byte_level(const Component& component) {
  // trim_offsets changes no id.
  component.allow_only({"add_prefix_space", "use_regex", "trim_offsets"});
  if (component["add_prefix_space"].flag(true)) steps_.emplace_back(add_prefix_spaces);
  if (component["use_regex"].flag(true))
    steps_.emplace_back(Split{finder_for(Pattern::expression(byte_level_pattern))});
  steps_.emplace_back(spell_words);
  is_byte_level_ = true;
}

void PreTokenizer::add_metaspace(const Component& component) {
  const Metaspace metaspace(component);
  steps_.emplace_back(std::bind_front(mark_spaces, metaspace));
  if (metaspace.split)
    steps_.emplace_back(Split{finder_for(Pattern::literal(metaspace.marker)), Behavior::merged_with_next});
  needs_sources_ = needs_sources_ || metaspace.prepend == Metaspace::Prepend::first;
}

Words PreTokenizer::split(const TracedText& text, Range part) const {
  if (part.empty()) return {};
  Words words{.ranges = {{0, part.size()}}};
  words.text.append(text, part);
  for (const auto& step : steps_) {
    step(words);
    check_growth(part.size(), words.text.bytes.size());
  }
  return words;
}

}  // namespace troupe::tokenizer
