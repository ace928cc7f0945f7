// The case of ASCII letters, for names and keywords. No locale changes it.
#pragma once

#include <string>
#include <string_view>

namespace troupe {

inline std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lowered;
}

}  // namespace troupe
