// One object of a DeepSpeed file. Its reader takes the keys that it knows, so that none can go unnoticed.
#pragma once

#include "config/json_setting.hpp"
#include "config/settings_layer.hpp"

namespace troupe {

class DeepSpeedBlock {
 public:
  DeepSpeedBlock(const JsonSetting& file, SettingsLayer& layer)
      : DeepSpeedBlock(file, file.root, "", layer) {}

  SettingsLayer& layer() const { return *layer_; }

  // Each marks a key as taken, and throws InputError if it holds the wrong type. A null counts as absent, and
  // so does "auto" where a value is expected.
  const ConfigNode* node(std::string_view key);
  std::optional<DeepSpeedBlock> block(std::string_view key);
  std::optional<GivenValue> value(std::string_view key);
  std::optional<bool> truth(std::string_view key);
  void pin(std::string_view key, const std::string& setting);

  // These take keys separated by spaces.
  void ignore(std::string_view keys);
  void refuse_if_on(std::string_view keys, std::string_view why);

  bool has(std::string_view key) const { return node_->find(key) != nullptr; }

  // Text that stands for an entry, or for the block itself.
  GivenValue given(const ConfigNode& entry, std::string text) const;
  GivenValue given(std::string text) const;

  // Call one of these two last, for the keys that were not taken.
  void refuse_the_rest() const;
  void warn_of_the_rest() const;

 private:
  DeepSpeedBlock(const JsonSetting& file, const ConfigNode& node, std::string prefix, SettingsLayer& layer)
      : file_(&file), node_(&node), prefix_(std::move(prefix)), layer_(&layer) {}

  std::vector<std::string> unknown_keys() const;

  const JsonSetting* file_;
  const ConfigNode* node_;
  std::string prefix_;  // "zero_optimization."
  SettingsLayer* layer_;
  std::vector<std::string> taken_;
};

// Reads the optimizer and scheduler blocks. Throws InputError.
void read_update_blocks(DeepSpeedBlock& top);

}  // namespace troupe
