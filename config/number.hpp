// Reads numbers as people write them in settings.
#pragma once

#include <charconv>
#include <cmath>
#include <optional>
#include <string_view>

namespace troupe {

// The whole text must be one finite number, such as 3, 0.1 or 5e-5.
inline std::optional<double> parse_number(std::string_view text) {
  double value = 0;
  const std::from_chars_result result = std::from_chars(text.begin(), text.end(), value);
  if (result.ec != std::errc() || result.ptr != text.end() || !std::isfinite(value)) return std::nullopt;
  return value;
}

}  // namespace troupe
