#include "config/byte_count.hpp"

#include <array>
#include <cctype>
#include <cmath>
#include <map>

#include "config/number.hpp"
#include "core/error.hpp"
#include "core/letter_case.hpp"

namespace troupe {

int64_t parse_bytes(std::string_view setting, std::string_view text) {
  std::string digits;
  std::string unit;
  for (const unsigned char letter : lower_case(text)) {
    if (letter == ' ') continue;
    const bool in_number = unit.empty() && (std::isdigit(letter) != 0 || letter == '.');
    (in_number ? digits : unit) += static_cast<char>(letter);
  }
  const double number = parse_number(digits).value_or(0);
  const std::map<std::string, double> units{{"", number < 1e6 ? 1e9 : 1},
                                            {"kb", 1e3},
                                            {"mb", 1e6},
                                            {"gb", 1e9},
                                            {"tb", 1e12},
                                            {"kib", 0x1p10},
                                            {"mib", 0x1p20},
                                            {"gib", 0x1p30},
                                            {"tib", 0x1p40},
                                            {"m", 1e6},
                                            {"g", 1e9}};
  const double bytes = units.contains(unit) ? number * units.at(unit) : 0;
  if (bytes < 1 || bytes > 1e18)
    throw InputError("{} is '{}'; it takes an amount such as 96GB or 512MiB", setting, text);
  return std::llround(bytes);
}

std::string bytes_text(int64_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB"};
  auto number = static_cast<double>(bytes);
  size_t unit = 0;
  for (; number >= 1024 && unit + 1 < units.size(); ++unit) number /= 1024;
  return fmt::format("{:.{}f} {}", number,
                     unit == 0 || number >= 100 ? 0
                     : number >= 10             ? 1
                                                : 2,
                     units[unit]);
}

}  // namespace troupe
