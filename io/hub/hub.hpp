// Finds a model's or a dataset's files: in a folder, in the Hugging Face cache, or by downloading them into
// that cache.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "core/environment.hpp"

namespace troupe {

struct HubRequest {
  std::string name_or_path;
  std::string revision = "main";
  bool with_weights = true;
  // on_progress is called as a file downloads, last with done == total. It and on_warning may be empty.
  std::function<void(const std::string& file, int64_t done, int64_t total)> on_progress;
  std::function<void(const std::string& message)> on_warning;
  // Called again and again while the download waits, and may end it by throwing. It may be empty.
  std::function<void()> on_waiting;
  // Gets the folder once its config is in it, and may refuse an unusable model with an InputError.
  std::function<void(const std::filesystem::path& folder)> before_download;
  // The pause before the first retry. Each further one doubles it.
  std::chrono::milliseconds retry_pause{500};
  bool is_dataset = false;
};

// "name" or "owner/name", in the characters that the hub allows.
bool is_hub_name(const std::string& name);

// Returns a folder with the model's config, weights and tokenizer files, or throws InputError.
std::filesystem::path fetch_model(const HubRequest& request, const Environment& environment);

// Like fetch_model, for a PEFT adapter: adapter_config.json, adapter_model.safetensors and tokenizer files.
std::filesystem::path fetch_adapter(const HubRequest& request, const Environment& environment);

// Picks among the sorted names of a dataset's files. `read` gives the text of one of them.
using ChooseFiles = std::function<std::vector<std::filesystem::path>(
    const std::vector<std::string>& names, const std::function<std::string(const std::string& name)>& read)>;

// Downloads only the chosen files and those read in choosing, and returns the former's places in the cache.
// `choose` may be called more than once. Throws InputError.
std::vector<std::filesystem::path> fetch_dataset(HubRequest request, const Environment& environment,
                                                 const ChooseFiles& choose);

}  // namespace troupe
