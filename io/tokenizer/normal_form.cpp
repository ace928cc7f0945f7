#include "io/tokenizer/normal_form.hpp"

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

}  // namespace

TracedText NormalForm::operator()(const TracedText& text) const { return Normalization(*this, text).run(); }

}  // namespace troupe::tokenizer
