// A model's tensors as bytes, to give a folder the names, types and extra tensors of a published one.
#pragma once

#include <nlohmann/json.hpp>

#include "core/random.hpp"
#include "io/json_file.hpp"
#include "io/weights/tensor_files.hpp"
#include "model/weights/model_folder.hpp"

namespace troupe::test {

struct RawValues {
  std::string type;
  std::vector<int64_t> shape;
  std::string bytes;

  bool operator==(const RawValues&) const = default;
};

using RawModel = std::map<std::string, RawValues>;

inline RawModel read_raw(const std::filesystem::path& folder) {
  const TensorFiles files(folder);
  RawModel model;
  for (const std::string& name : files.names()) {
    const RawTensor tensor = files.raw(name);
    RawValues& values = model[name] = {tensor.type, tensor.shape, std::string(tensor.bytes, '\0')};
    files.read_bytes(name, 0, std::as_writable_bytes(std::span(values.bytes)));
  }
  return model;
}

// Replaces the folder's model, or its adapter.
inline void write_raw(const std::filesystem::path& folder, const RawModel& model) {
  std::vector<RawTensor> tensors;
  for (const auto& [name, values] : model)
    tensors.push_back({name, values.type, values.shape, std::ssize(values.bytes)});
  TensorFiles::create_raw(folder, tensors);
  const TensorFiles files(folder, TensorFiles::Access::write);
  for (const auto& [name, values] : model) files.write_bytes(name, 0, std::as_bytes(std::span(values.bytes)));
  if (exists(folder / adapter_config_name))
    rename(folder / "model.safetensors", folder / "adapter_model.safetensors");
}

// Of any bit pattern, NaNs included.
inline std::string seeded_bytes(int64_t count, uint64_t seed = 1) {
  std::string bytes;
  for (int64_t i = 0; i < count; ++i) bytes.push_back(static_cast<char>(RandomKey(seed)[i].below(256)));
  return bytes;
}

// Sizes that suit any decoder, with these changes. A wrapper gets them as its text_config.
inline Json tiny_decoder(const std::string& model_type, const Json& changes = Json::object()) {
  Json config = Json::parse(R"({
      "vocab_size": 37, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8,
      "num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2, "eos_token_id": 2})");
  config.update(changes);
  if (model_type == "gemma3" || model_type == "gemma4" || model_type == "qwen3_5")
    config = {{"text_config", config}};
  config["model_type"] = model_type;
  return config;
}

inline RawModel create_raw_model(const std::filesystem::path& folder, const Json& config) {
  create_directories(folder);
  create_random_model({config, "the test"}, 1, folder);
  return read_raw(folder);
}

}  // namespace troupe::test
