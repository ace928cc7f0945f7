#include "api/dashboard/assets.hpp"

#include <array>

namespace troupe::dashboard {
namespace {

struct Embedded {
  std::string_view name;
  std::string_view text;
};

constexpr auto files = std::to_array<Embedded>({
#include <assets.inc>
});

const char* media_type_of(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  return "application/octet-stream";
}

}  // namespace

std::optional<Asset> find_asset(std::string_view name, std::string_view token) {
  constexpr std::string_view blank = "{{token}}";
  for (const Embedded& file : files) {
    if (file.name != name) continue;
    std::string text(file.text);
    for (size_t at = text.find(blank); at != std::string::npos; at = text.find(blank, at))
      text.replace(at, blank.size(), token);
    return Asset{std::move(text), media_type_of(name)};
  }
  return std::nullopt;
}

}  // namespace troupe::dashboard
