// The names of a model's weight files, and the index that says which shard holds each tensor.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace troupe {

// If a folder has both the single file and an index, the single file is used, as in transformers.
constexpr const char* single_weights_name = "model.safetensors";
constexpr const char* shard_index_name = "model.safetensors.index.json";
// A PEFT adapter's weights, which are used if the folder has no model.
constexpr const char* adapter_weights_name = "adapter_model.safetensors";

struct ShardIndex {
  std::map<std::string, std::string> shard_of;  // From a tensor's name to a path below the index's folder.

  // Throws InputError if the index is malformed, empty, or names a path outside its folder.
  static ShardIndex read(const std::filesystem::path& path);
  void write(const std::filesystem::path& path, int64_t total_bytes) const;

  std::set<std::string> shards() const;
};

// True for a relative path with no empty, "." or ".." part. Links are not looked at: a snapshot in the hub's
// cache is made of them.
bool stays_inside_folder(std::string_view path);

// Says how to convert a model that has only pickled weights. `model` is its folder or its name on the hub.
[[noreturn]] void refuse_pickled_weights(const std::string& model);

}  // namespace troupe
