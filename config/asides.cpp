#include "config/asides.hpp"

#include <fmt/core.h>

namespace troupe {
namespace {

constexpr std::string_view prefix = "aside ";

}  // namespace

std::string aside_name(Aside kind, std::string_view key) {
  return fmt::format("{}{} {}", prefix, static_cast<int>(kind), key);
}

bool is_aside(std::string_view name) { return name.starts_with(prefix); }

GivenSettings asides_in(const GivenSettings& given, Aside kind) {
  const std::string start = aside_name(kind, "");
  GivenSettings found;
  for (const auto& [name, value] : given) {
    if (name.starts_with(start)) found[name.substr(start.size())] = value;
  }
  return found;
}

GivenSettings without_asides(GivenSettings given) {
  std::erase_if(given, [](const auto& entry) { return is_aside(entry.first); });
  return given;
}

}  // namespace troupe
