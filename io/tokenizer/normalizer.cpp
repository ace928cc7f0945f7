#include "io/tokenizer/normalizer.hpp"

#include <algorithm>

#include "io/tokenizer/normal_form.hpp"
#include "io/tokenizer/replacement.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::tokenizer {
namespace {

// A step that puts in each character's place what `rewrite(character, bytes)` appends.
template <class Rewrite>
auto for_each_character(Rewrite rewrite) {
  return [rewrite](const TracedText& text) {
    TracedText result;
    result.bytes.reserve(text.bytes.size());
    for (size_t offset = 0; offset < text.bytes.size();) {
      const size_t start = offset;
      rewrite(next_character(text.bytes, offset), result.bytes);
      result.attribute(text, range_of(start, offset));
    }
    return result;
  };
}

auto without(bool (*is_dropped)(char32_t)) {
  return for_each_character([is_dropped](char32_t character, std::string& bytes) {
    if (!is_dropped(character)) append_character(bytes, character);
  });
}

void append_cleaned(char32_t character, std::string& bytes) {
  const bool is_layout = character == '\t' || character == '\n' || character == '\r';
  if (character == 0xFFFD || (is_control(character) && !is_layout)) return;
  append_character(bytes, is_space(character) ? U' ' : character);
}

// The blocks that BERT knows. Its list starts Extension E 256 characters late.
void append_ideograph_as_word(char32_t character, std::string& bytes) {
  static constexpr Range blocks[] = {{0x3400, 0x4DC0},   {0x4E00, 0xA000},   {0xF900, 0xFB00},
                                     {0x20000, 0x2A6E0}, {0x2A700, 0x2B820}, {0x2B920, 0x2CEB0},
                                     {0x2F800, 0x2FA20}};
  const bool is_ideograph =
      character >= blocks[0].begin && std::any_of(std::begin(blocks), std::end(blocks),
                                                  [&](Range block) { return block.contains(character); });
  if (is_ideograph) bytes += ' ';
  append_character(bytes, character);
  if (is_ideograph) bytes += ' ';
}

struct StripSpaces {
  bool left;
  bool right;

  TracedText operator()(const TracedText& text) const {
    const size_t begin = left ? end_of_spaces(text.bytes, 0) : 0;
    const size_t end = right ? start_of_spaces(text.bytes, text.bytes.size(), begin) : text.bytes.size();
    TracedText result;
    result.append(text, range_of(begin, end));
    return result;
  }
};

struct Prepend {
  std::string prefix;

  TracedText operator()(const TracedText& text) const {
    TracedText result{.bytes = prefix};
    result.attribute(text, {0, 1});
    result.append(text, text.all());
    return result;
  }
};

}  // namespace

Normalizer::Normalizer(const Component& component) {
  component.for_each_step("normalizers", [this](const Component& step) { add(step); });
}

void Normalizer::add(const Component& component) {
  const std::string& type = component.type();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    component.allow_only({});
    steps_.emplace_back(NormalForm{.compatibility = type[2] == 'K', .composed = type.back() == 'C'});
  } else if (type == "BertNormalizer") {
    add_bert(component);
  } else if (type == "Lowercase") {
    component.allow_only({});
    steps_.emplace_back(for_each_character(append_lowercase));
  } else if (type == "StripAccents") {
    component.allow_only({});
    steps_.emplace_back(without(is_mark));
  } else if (type == "Strip") {
    component.allow_only({"strip_left", "strip_right"});
    steps_.emplace_back(StripSpaces{component["strip_left"].flag(true), component["strip_right"].flag(true)});
  } else if (type == "Prepend") {
    component.allow_only({"prepend"});
    steps_.emplace_back(Prepend{component["prepend"].short_text()});
  } else if (type == "Replace") {
    steps_.emplace_back(Replacement(component));
  } else {
    component.refuse_type(
        "BertNormalizer, Lowercase, NFC, NFD, NFKC, NFKD, Prepend, Replace, Strip, StripAccents and "
        "Sequence");
  }
}

void Normalizer::add_bert(const Component& component) {
  component.allow_only({"clean_text", "handle_chinese_chars", "strip_accents", "lowercase"});
  const bool lowercase = component["lowercase"].flag(true);
  if (component["clean_text"].flag(true)) steps_.emplace_back(for_each_character(append_cleaned));
  if (component["handle_chinese_chars"].flag(true))
    steps_.emplace_back(for_each_character(append_ideograph_as_word));
  if (component["strip_accents"].flag(lowercase)) {
    steps_.emplace_back(NormalForm{.compatibility = false, .composed = false});
    steps_.emplace_back(without(is_nonspacing_mark));
  }
  if (lowercase) steps_.emplace_back(for_each_character(append_lowercase));
}

TracedText Normalizer::apply(TracedText text) const {
  const size_t given = text.bytes.size();
  for (const auto& step : steps_) {
    if (text.bytes.empty()) break;
    text = step(text);
    check_growth(given, text.bytes.size());
  }
  return text;
}

}  // namespace troupe::tokenizer
