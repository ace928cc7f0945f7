#include "model/weights/module_pattern.hpp"

#include <pcre2.h>

#include <array>
#include <utility>

#include "core/error.hpp"

namespace troupe {
namespace {

constexpr int most_match_steps = 100'000;

PCRE2_SPTR bytes_of(const std::string& text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

ModulePattern::ModulePattern(std::string source) : source_(std::move(source)) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(bytes_of(source_), source_.size(), PCRE2_ANCHORED | PCRE2_ENDANCHORED,
                                   &error, &offset, nullptr);
  if (code == nullptr) refuse(error);
  code_.reset(code, pcre2_code_free);
}

bool ModulePattern::matches(const std::string& module) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> limits(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!data || !limits) throw std::bad_alloc();
  pcre2_set_match_limit(limits.get(), most_match_steps);
  const int result =
      pcre2_match(code_.get(), bytes_of(module), module.size(), 0, 0, data.get(), limits.get());
  if (result < 0 && result != PCRE2_ERROR_NOMATCH) refuse(result);
  return result >= 0;
}

void ModulePattern::refuse(int code) const {
  std::array<PCRE2_UCHAR, 256> reason{};
  pcre2_get_error_message(code, reason.data(), reason.size());
  throw InputError(
      "lora_target_modules '{:.200}' is no regular expression that troupe can use ({}); list the modules "
      "instead",
      source_, reinterpret_cast<const char*>(reason.data()));
}

}  // namespace troupe
