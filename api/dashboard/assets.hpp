// The files of the folder assets, which the build puts into the program.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace troupe::dashboard {

struct Asset {
  std::string text;
  const char* media_type;
};

// The page names the other files with {{token}} in their addresses, and that is filled in.
std::optional<Asset> find_asset(std::string_view name, std::string_view token);

}  // namespace troupe::dashboard
