#include "io/tokenizer/normalizer.hpp"

#include <utf8proc.h>

#include <algorithm>

#include "core/error.hpp"
#include "io/tokenizer/unicode.hpp"
#include "io/tokenizer/unicode_versions.hpp"

namespace troupe::tokenizer {
namespace {

using Characters = std::vector<utf8proc_int32_t>;

// It composes with nothing, but utf8proc 2.8 drops it after a Hangul syllable.
constexpr char32_t vowel_o_yae = 0x11A7;

int combining_class(utf8proc_int32_t character) { return utf8proc_get_property(character)->combining_class; }

// utf8proc's own ordering takes time quadratic in the length of a run of marks.
void order_marks(Characters& characters) {
  const auto is_mark = [](utf8proc_int32_t character) { return combining_class(character) != 0; };
  for (auto end = characters.begin(); end != characters.end();) {
    const auto begin = std::find_if(end, characters.end(), is_mark);
    end = std::find_if_not(begin, characters.end(), is_mark);
    if (end - begin < 2) continue;
    std::stable_sort(begin, end, [](auto a, auto b) { return combining_class(a) < combining_class(b); });
  }
}

// One of NFC, NFD, NFKC and NFKD.
struct NormalForm {
  bool compatibility;
  bool composed;

  std::string operator()(std::string_view text) const {
    std::string result;
    result.reserve(text.size());
    Characters pending;  // Decomposed, and open to change by what follows.
    for (size_t offset = 0; offset < text.size();) {
      const char32_t character = next_character(text, offset);
      // ASCII never joins what precedes it, and is joined only by what is not ASCII.
      if (character < 0x80 && (offset == text.size() || (text[offset] & 0x80) == 0)) {
        if (!pending.empty()) flush(pending, result);
        result += static_cast<char>(character);
      } else if (character == vowel_o_yae || is_too_new_to_normalize(character)) {
        flush(pending, result);
        append_character(result, character);
      } else {
        decompose(character, pending);
      }
    }
    flush(pending, result);
    return result;
  }

  void decompose(char32_t character, Characters& pending) const {
    utf8proc_int32_t parts[32];
    const auto options =
        static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
    const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(character), parts,
                                                           std::ssize(parts), options, nullptr);
    TROUPE_ASSERT(count > 0 && count <= std::ssize(parts));
    pending.insert(pending.end(), parts, parts + count);
  }

  void flush(Characters& pending, std::string& result) const {
    order_marks(pending);
    if (composed) {
      const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
      pending.resize(utf8proc_normalize_utf32(pending.data(), std::ssize(pending), options));
    }
    for (const utf8proc_int32_t character : pending) append_character(result, character);
    pending.clear();
  }
};

}  // namespace

Normalizer::Normalizer(const Component& component) {
  if (!component.is_null()) add(component);
}

void Normalizer::add(const Component& component) {
  const std::string& type = component.type();
  if (type == "Sequence") {
    component.allow_only({"normalizers"});
    const Component steps = component["normalizers"];
    for (const Component& step : steps.items()) add(step);
  } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    component.allow_only({});
    steps_.emplace_back(NormalForm{.compatibility = type[2] == 'K', .composed = type.back() == 'C'});
  } else {
    component.refuse_type("NFC, NFD, NFKC, NFKD and Sequence");
  }
}

std::string Normalizer::apply(std::string_view text) const {
  std::string result(text);
  for (const auto& step : steps_) result = step(result);
  return result;
}

}  // namespace troupe::tokenizer
