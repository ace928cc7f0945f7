// LoRA adapters in PEFT's terms: which modules the settings or a saved adapter name, and the files that PEFT
// reads.
#pragma once

#include <filesystem>

#include "config/settings.hpp"
#include "model/model_config.hpp"
#include "model/plan/adapter.hpp"

namespace troupe {

constexpr const char* adapter_config_name = "adapter_config.json";
// PEFT has no place for a classifier's label names and problem_type, and a config.json would make the folder
// look like a model.
constexpr const char* adapter_labels_name = "adapter_labels.json";

// A key in the header of the adapter's weights, since PEFT warns of unknown keys in the config.
constexpr const char* base_fingerprint_key = "base_fingerprint";

// PEFT saves the base's own head beside the factors that adapt it.
constexpr const char* base_head_copy = "base_model.model.lm_head.base_layer.weight";

struct PeftAdapter {
  Adapter adapter;
  ModelConfig config;            // adapter_config.json
  std::string base_fingerprint;  // As fingerprint_of gives it. Empty if the adapter does not say.

  // Throws InputError if the adapter says that it was trained on other weights.
  void check_base(const std::string& fingerprint, const std::string& model) const;

  // Throws InputError if PEFT could not load the adapter after training with its dropout.
  void check_dropout() const;

  // Trains these modules in full too.
  void save_also(const std::vector<std::string>& modules);
};

// This and read_adapter() throw InputError for what troupe does not implement, or modules the model lacks.
PeftAdapter new_adapter(const Settings& settings, const ModelConfig& model,
                        bool skips_unknown_targets = false);
// A model that was `cut_short` may lack some of the adapter's modules.
PeftAdapter read_adapter(const std::filesystem::path& folder, const ModelConfig& model,
                         bool cut_short = false);

// The revision of this model that the adapter was trained on, if it names that model and a revision.
std::optional<std::string> base_revision(const std::filesystem::path& folder, const std::string& model);

// A model's config with the vocabulary and the labels that a saved adapter gives it. An adapter with a score
// head makes a classifier of a language model.
ModelConfig config_under_adapter(const ModelConfig& model, const std::filesystem::path& folder);

// The adapter as text, for the ranks. An empty string stands for no adapter.
std::string encode_adapter(const std::optional<Adapter>& adapter);
std::optional<Adapter> decode_adapter(const std::string& text);

}  // namespace troupe
