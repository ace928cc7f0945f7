#include "io/tokenizer/pattern.hpp"

#include <pcre2.h>

#include <new>
#include <string>

#include "core/error.hpp"
#include "io/tokenizer/unicode.hpp"
#include "io/tokenizer/unicode_versions.hpp"

namespace troupe::tokenizer {
namespace {

constexpr size_t npos = std::string_view::npos;

constexpr size_t longest_source = 16 << 10;  // In bytes.

// For one attempt at a match. PCRE2's own limits depend on its build, and allow 20 GB of memory.
constexpr uint32_t most_match_steps = 10'000'000;
constexpr uint32_t most_match_mebibytes = 256;

// Searches only read it, so all threads share one.
pcre2_match_context* match_limits() {
  static const auto context = [] {
    std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> made(
        pcre2_match_context_create(nullptr), pcre2_match_context_free);
    if (!made) throw std::bad_alloc();
    pcre2_set_match_limit(made.get(), most_match_steps);
    pcre2_set_heap_limit(made.get(), most_match_mebibytes << 10);
    return made;
  }();
  return context.get();
}

std::string reason_for(int code) {
  PCRE2_UCHAR text[256] = {};
  pcre2_get_error_message(code, text, sizeof text);
  return reinterpret_cast<const char*>(text);
}

bool is_among(char character, std::string_view set) { return set.find(character) != npos; }

[[noreturn]] void refuse_syntax(std::string_view syntax) {
  throw InputError("the syntax {} is not supported", excerpt(syntax));
}

// Appends PCRE2's spelling of the escape that opens `rest`, and returns how much of `rest` it took.
size_t translate_escape(std::string_view rest, std::string& translated) {
  const char kind = rest.size() > 1 ? rest[1] : '\\';
  size_t length = 2;
  if (kind == 'u' && rest.size() >= 6) {
    translated += fmt::format("\\x{{{}}}", rest.substr(2, 4));
    return 6;
  }
  if (is_among(kind, "pPx") && rest.substr(2).starts_with('{') && rest.find('}') != npos) {
    length = rest.find('}') + 1;
    // Only general categories, such as L and Lu: the engines disagree on scripts and other properties.
    const bool is_category = length <= 6 && is_among(rest[3], "CLMNPSZ");
    if (kind != 'x' && !is_category) refuse_syntax(rest.substr(0, length));
  } else if (kind == 'x') {
    // Above 7F, Oniguruma reads a byte and PCRE2 a character.
    if (rest.size() < 4 || !is_among(rest[2], "01234567")) refuse_syntax(rest.substr(0, 4));
  } else if (is_word_character(kind & 0x7F) && (kind & 0x80) == 0 && !is_among(kind, "sSdDrntfAz_")) {
    refuse_syntax(rest.substr(0, 2));
  }
  translated += rest.substr(0, length);
  return length;
}

void check_outside_class(std::string_view rest) {
  if (rest.starts_with("(*")) refuse_syntax("(*");
  if (rest.starts_with("(?")) {
    for (const std::string_view group : {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"}) {
      if (rest.starts_with(group)) return;
    }
    refuse_syntax(rest.substr(0, 4));
  }
  if (rest.starts_with('{')) {
    const size_t close = rest.find_first_not_of("0123456789,", 1);
    if (close == npos || rest[close] != '}') return;
    // Oniguruma reads {n,m}+ and {n}? as two quantifiers.
    const std::string_view after = rest.substr(close + 1);
    if (rest[1] == ',' || after.starts_with('+') || (after.starts_with('?') && rest.find(',') > close))
      refuse_syntax(rest.substr(0, close + 2));
  }
}

std::string translate(std::string_view source) {
  std::string translated;
  bool in_class = false;
  for (size_t offset = 0; offset < source.size();) {
    const std::string_view rest = source.substr(offset);
    if (rest[0] == '\\') {
      offset += translate_escape(rest, translated);
      continue;
    }
    size_t length = 1;
    if (in_class) {
      if (rest[0] == '[') refuse_syntax("[ inside a class");
      if (rest.starts_with("&&")) refuse_syntax("&&");
      in_class = rest[0] != ']';
    } else if (rest[0] == '[') {
      in_class = true;
      // A bracket that comes first is a member of the class.
      length = rest.starts_with("[^]") ? 3 : rest.starts_with("[]") ? 2 : 1;
    } else {
      check_outside_class(rest);
    }
    translated += rest.substr(0, length);
    offset += length;
  }
  return translated;
}

// The text with stand-ins, held in `storage` if there are any. Offsets stay as they are.
std::string_view with_stand_ins(std::string_view text, std::string& storage) {
  for (size_t offset = 0; offset < text.size();) {
    const size_t start = offset;
    const char32_t character = next_character(text, offset);
    if (character < 0x80 || stand_in(character) == character) continue;
    if (storage.empty()) storage = text;
    std::string replacement;
    append_character(replacement, stand_in(character));
    storage.replace(start, replacement.size(), replacement);
  }
  return storage.empty() ? text : storage;
}

}  // namespace

Pattern Pattern::expression(std::string_view source) { return {translate(source), false}; }
Pattern Pattern::literal(std::string_view text) { return {text, true}; }

Pattern Pattern::read(const Component& component) {
  component.allow_only({"String", "Regex"});
  const bool is_literal = component["Regex"].is_null();
  const std::string source = component[is_literal ? "String" : "Regex"].short_text(longest_source);
  try {
    Pattern pattern = is_literal ? literal(source) : expression(source);
    pattern.place_ = component.place();
    return pattern;
  } catch (const InputError& error) {
    component.refuse(fmt::format("cannot be used: {}; {}", error.what(), tokenise_yourself));
  }
}

Pattern::Pattern(std::string_view source, bool is_literal) : is_literal_(is_literal) {
  const uint32_t options = PCRE2_UTF | (is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE);
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), options,
                                   &error, &error_offset, nullptr);
  if (code == nullptr) throw InputError("{}", reason_for(error));
  code_.reset(code, pcre2_code_free);
  // Where this fails, pcre2_match interprets the pattern instead.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
}

void Pattern::find_all(std::string_view text, std::vector<Range>& matches) const {
  std::string storage;
  if (!is_literal_) text = with_stand_ins(text, storage);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!data) throw std::bad_alloc();
  const PCRE2_SIZE* found = pcre2_get_ovector_pointer(data.get());
  const auto search = [&](size_t from, uint32_t options) {
    return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                       PCRE2_NO_UTF_CHECK | options, data.get(), match_limits());
  };

  size_t last_end = npos;
  for (size_t from = 0; from < text.size() || last_end != from;) {
    int result = search(from, 0);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = search(from, PCRE2_NO_JIT);
    if (result == PCRE2_ERROR_NOMATCH) return;
    if (result < 0) {
      throw InputError(
          "{} gave up on this text ({}), since a match may take {} steps and {} MiB; shorten the text, or {}",
          place_, reason_for(result), most_match_steps, most_match_mebibytes, tokenise_yourself);
    }
    if (found[1] == last_end) {
      next_character(text, from);
      continue;
    }
    matches.push_back({static_cast<int64_t>(found[0]), static_cast<int64_t>(found[1])});
    from = last_end = found[1];
  }
}

}  // namespace troupe::tokenizer
