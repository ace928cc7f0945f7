// What the variables of huggingface_hub ask for: the cache, the server, the token and the timeouts.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/environment.hpp"

namespace troupe {

// HF_HOME, or its default.
std::optional<std::filesystem::path> hugging_face_home(const Environment& environment);

// Nothing if not even HOME is set.
std::optional<std::filesystem::path> hub_cache_folder(const Environment& environment);

// Where huggingface_hub keeps tokens. They need not exist.
std::vector<std::filesystem::path> hub_token_files(const Environment& environment);

// The setting cache_dir, unless empty, takes precedence over the variables.
Environment with_cache_dir(Environment environment, const std::string& cache_dir);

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
