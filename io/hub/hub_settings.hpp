// What the variables of huggingface_hub ask for: the cache, the server, the token and the timeouts.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

#include "core/environment.hpp"

namespace troupe {

struct HubSettings {
  // Throws InputError, naming the variable, for a value that cannot be used.
  explicit HubSettings(const Environment& environment);

  std::filesystem::path cache;
  std::string endpoint;  // With no closing slash.
  std::string origin;    // The endpoint's, which alone is sent the token.
  std::optional<std::string> token;
  std::optional<std::string> offline_variable;  // The one that forbids the network, if any does.
  std::chrono::duration<double> lookup_timeout;
  std::chrono::duration<double> download_timeout;
};

}  // namespace troupe
