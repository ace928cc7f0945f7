#include "io/tokenizer/normalizer.hpp"

#include <utf8proc.h>

#include <algorithm>

#include "core/error.hpp"
#include "io/tokenizer/character_map.hpp"
#include "io/tokenizer/replacement.hpp"
#include "io/tokenizer/traced_text.hpp"
#include "io/tokenizer/unicode.hpp"
#include "io/tokenizer/unicode_versions.hpp"

namespace troupe::tokenizer {
namespace {

// One of NFC, NFD, NFKC and NFKD. A letter and its marks are traced as one.
struct NormalForm {
  bool compatibility;
  bool composed;

  TracedText operator()(const TracedText& text) const;
};

using Characters = std::vector<utf8proc_int32_t>;

// It composes with nothing, but utf8proc 2.8 drops it after a Hangul syllable.
constexpr char32_t vowel_o_yae = 0x11A7;

int combining_class(utf8proc_int32_t character) { return utf8proc_get_property(character)->combining_class; }

// utf8proc's own ordering takes time quadratic in the length of a run of marks.
void order_marks(Characters& characters) {
  const auto is_ordered = [](utf8proc_int32_t character) { return combining_class(character) != 0; };
  for (auto end = characters.begin(); end != characters.end();) {
    const auto begin = std::find_if(end, characters.end(), is_ordered);
    end = std::find_if_not(begin, characters.end(), is_ordered);
    if (end - begin < 2) continue;
    std::stable_sort(begin, end, [](auto a, auto b) { return combining_class(a) < combining_class(b); });
  }
}

// Only marks, and the vowels and final consonants of Hangul, move or compose leftwards.
bool may_join_previous(char32_t character) {
  return is_mark(character) || (character >= 0x1161 && character <= 0x11C2);
}

// Holds back the characters that what follows may still change.
class Normalization {
 public:
  Normalization(NormalForm form, const TracedText& text) : form_(form), text_(text) {}

  TracedText run() {
    const std::string_view bytes = text_.bytes;
    result_.bytes.reserve(bytes.size());
    for (size_t offset = 0; offset < bytes.size();) {
      const size_t start = offset;
      const char32_t character = next_character(bytes, offset);
      // ASCII never joins what precedes it, and is joined only by what is not ASCII.
      if (character < 0x80 && (offset == bytes.size() || (bytes[offset] & 0x80) == 0)) {
        if (!pending_.empty()) flush();
        result_.bytes += static_cast<char>(character);
        result_.attribute(text_, range_of(start, offset));
      } else if (character == vowel_o_yae || is_too_new_to_normalize(character)) {
        if (!pending_.empty()) flush();
        result_.append(text_, range_of(start, offset));
      } else {
        decompose(character, range_of(start, offset));
      }
    }
    if (!pending_.empty()) flush();
    return std::move(result_);
  }

 private:
  void decompose(char32_t character, Range place) {
    utf8proc_int32_t parts[32];
    const auto options =
        static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (form_.compatibility ? UTF8PROC_COMPAT : 0));
    const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(character), parts,
                                                           std::ssize(parts), options, nullptr);
    TROUPE_ASSERT(count > 0 && count <= std::ssize(parts));
    // This changes no character. It keeps the sources short.
    if (text_.is_traced() && !pending_.empty() && !may_join_previous(parts[0])) flush();
    pending_place_ = {pending_.empty() ? place.begin : pending_place_.begin, place.end};
    pending_.insert(pending_.end(), parts, parts + count);
  }

  void flush() {
    order_marks(pending_);
    if (form_.composed) {
      const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
      pending_.resize(utf8proc_normalize_utf32(pending_.data(), std::ssize(pending_), options));
    }
    for (const utf8proc_int32_t character : pending_) append_character(result_.bytes, character);
    result_.attribute(text_, pending_place_);
    pending_.clear();
  }

  NormalForm form_;
  const TracedText& text_;
  TracedText result_;
  Characters pending_;  // Decomposed.
  Range pending_place_;
};

TracedText NormalForm::operator()(const TracedText& text) const { return Normalization(*this, text).run(); }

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
  } else if (type == "Precompiled") {
    steps_.emplace_back(CharacterMap(component));
  } else if (type == "Replace") {
    steps_.emplace_back(Replacement(component));
  } else {
    component.refuse_type(
        "BertNormalizer, Lowercase, NFC, NFD, NFKC, NFKD, Precompiled, Prepend, Replace, Strip, "
        "StripAccents and Sequence");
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
