// A regular expression for whole module names. PCRE2 reads it as PEFT's Python does, and can bound its work.
#pragma once

#include <memory>
#include <string>

struct pcre2_real_code_8;

namespace troupe {

// Both calls throw InputError: for bad syntax, and for a match that takes too many steps.
class ModulePattern {
 public:
  explicit ModulePattern(std::string source);

  bool matches(const std::string& module) const;

 private:
  [[noreturn]] void refuse(int code) const;

  std::string source_;
  std::shared_ptr<const pcre2_real_code_8> code_;
};

}  // namespace troupe
