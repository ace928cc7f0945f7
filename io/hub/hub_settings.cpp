#include "io/hub/hub_settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <system_error>

#include "core/error.hpp"
#include "io/hub/http_client.hpp"
#include "io/input_file.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// Job files and service units pass "~" on unexpanded.
std::optional<fs::path> path_in(const Environment& environment, const std::string& variable) {
  const auto value = environment.get(variable);
  if (!value) return std::nullopt;
  const auto home = environment.get("HOME");
  if (home && (*value == "~" || value->starts_with("~/"))) return *home + value->substr(1);
  return *value;
}

fs::path cache_folder(const Environment& environment) {
  if (const auto folder = hub_cache_folder(environment)) return *folder;
  throw InputError("there is no folder for downloaded models, because HOME is not set; set HF_HOME");
}

std::optional<std::string> clean_token(const std::string& text, const std::string& source) {
  const size_t begin = text.find_first_not_of(" \t\r\n");
  if (begin == std::string::npos) return std::nullopt;
  std::string token = text.substr(begin, text.find_last_not_of(" \t\r\n") + 1 - begin);
  if (!std::all_of(token.begin(), token.end(), [](char letter) { return letter > ' ' && letter <= '~'; })) {
    throw InputError("{} must hold an access token alone, as one word", source);
  }
  return token;
}

std::optional<std::string> find_token(const Environment& environment) {
  if (environment.enabled("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return std::nullopt;
  for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (const auto value = environment.get(variable)) return clean_token(*value, variable);
  }
  std::optional<fs::path> file = path_in(environment, "HF_TOKEN_PATH");
  if (const auto home = hugging_face_home(environment); home && !file) file = *home / "token";
  // A shared HF_HOME may hold a token that only its owner can read.
  if (!file || ::access(file->c_str(), R_OK) != 0) return std::nullopt;
  return clean_token(read_input_file(*file), file->string());
}

std::chrono::duration<double> seconds_in(const Environment& environment, const std::string& variable,
                                         double seconds) {
  if (const auto text = environment.get(variable)) {
    const char* end = text->data() + text->size();
    const std::from_chars_result result = std::from_chars(text->data(), end, seconds);
    if (result.ec != std::errc() || result.ptr != end || !(seconds > 0)) {
      throw InputError("{} is '{}', where a positive number of seconds is needed", variable, *text);
    }
  }
  return std::chrono::duration<double>(seconds);
}

}  // namespace

std::optional<fs::path> hugging_face_home(const Environment& environment) {
  if (auto folder = path_in(environment, "HF_HOME")) return folder;
  if (const auto folder = path_in(environment, "XDG_CACHE_HOME")) return *folder / "huggingface";
  if (const auto folder = path_in(environment, "HOME")) return *folder / ".cache" / "huggingface";
  return std::nullopt;
}

std::optional<fs::path> hub_cache_folder(const Environment& environment) {
  if (auto folder = path_in(environment, "HF_HUB_CACHE")) return folder;
  if (auto folder = path_in(environment, "HUGGINGFACE_HUB_CACHE")) return folder;
  if (const auto folder = hugging_face_home(environment)) return *folder / "hub";
  return std::nullopt;
}

std::vector<fs::path> hub_token_files(const Environment& environment) {
  std::vector<fs::path> files;
  if (const auto file = path_in(environment, "HF_TOKEN_PATH"))
    files = {*file, file->parent_path() / "stored_tokens"};
  if (const auto home = hugging_face_home(environment))
    files.insert(files.end(), {*home / "token", *home / "stored_tokens"});
  return files;
}

Environment with_cache_dir(Environment environment, const std::string& cache_dir) {
  if (!cache_dir.empty()) environment.set("HF_HUB_CACHE", cache_dir);
  return environment;
}

HubSettings::HubSettings(const Environment& environment)
    : cache(fs::absolute(cache_folder(environment))),
      endpoint(environment.get("HF_ENDPOINT").value_or("https://huggingface.co")),
      origin(origin_of(endpoint).value_or("")),
      token(find_token(environment)),
      lookup_timeout(seconds_in(environment, "HF_HUB_ETAG_TIMEOUT", 10)),
      download_timeout(seconds_in(environment, "HF_HUB_DOWNLOAD_TIMEOUT", 30)) {
  if (origin.empty()) throw InputError("HF_ENDPOINT is '{}', where an http or https URL is needed", endpoint);
  while (endpoint.ends_with('/')) endpoint.pop_back();
  for (const char* variable : {"TRANSFORMERS_OFFLINE", "HF_HUB_OFFLINE"}) {
    if (environment.enabled(variable)) offline_variable = variable;
  }
}

}  // namespace troupe
