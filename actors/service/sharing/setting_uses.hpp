// Which files each free-text setting makes a job read or write. Settings that name config files are not
// listed: those files are read at submission and replaced by the settings in them.
#pragma once

#include <algorithm>
#include <optional>
#include <string_view>

#include "config/data_sets.hpp"
#include "config/declarations.hpp"

namespace troupe::service {

enum class Use {
  nothing,
  reads,         // A file or a folder.
  reads_or_hub,  // A file, a folder or a name on the hub.
  data,          // Datasets, each a file, a folder, a glob or a name on the hub.
  writes,
};

// None for a setting that nobody has classified yet, which a TCP client may therefore not use.
inline std::optional<Use> use_of(const Declaration& setting) {
  const bool is_text = std::holds_alternative<std::string Settings::*>(setting.field) ||
                       std::holds_alternative<std::vector<std::string> Settings::*>(setting.field);
  if (!is_text || !setting.choices.empty()) return Use::nothing;
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), setting.name) != names.end();
  };
  if (is_among({"dataset_name", "eval_dataset_name", "dataset_mixture"})) return Use::data;
  if (is_among({"resume_from_checkpoint", "chat_template_path"})) return Use::reads;
  if (is_among({"model_name_or_path", "adapter_name_or_path", "reward_model_name_or_path"}))
    return Use::reads_or_hub;
  if (is_among({"output_dir", "logging_dir", "trace", "cache_dir"})) return Use::writes;
  // A TCP client's job runs without its main_process_ip.
  if (is_among({"model_revision", "lora_target_modules", "lora_target_parameters", "lora_modules_to_save",
                "eos_token", "pad_token", "add_tokens", "add_special_tokens", "dataset_text_field",
                "dataset_columns", "dataset_ignore_columns", "device_memory", "main_process_ip",
                "lr_scheduler_kwargs", "report_to", "run_name"}))
    return Use::nothing;
  // A config or a split only chooses among the files that lie under a dataset's folder.
  if (is_among({"chat_template", "dataset_config", "dataset_revision", "dataset_train_split",
                "dataset_test_split"}))
    return Use::nothing;
  if (is_among({"loss_type", "loss_weights", "reward_weights"})) return Use::nothing;
  // These run code, so Confinement has a check just for them.
  if (is_among({"reward_funcs", "reward_funcs_dir"})) return Use::nothing;
  // These act only with push_to_hub or a tracker, which a TCP client may not have.
  if (is_among({"hub_model_id", "hub_revision", "wandb_project", "wandb_entity", "wandb_run_group"}))
    return Use::nothing;
  return std::nullopt;
}

// The names in a setting whose use is `data`. Throws InputError.
inline std::vector<std::string> datasets_in(const Declaration& setting, const Settings& settings) {
  const std::string text = setting.text_in(settings);
  if (setting.name != "dataset_mixture" || text.empty()) return data_names_in(text);
  std::vector<std::string> names;
  for (const DataSet& set : training_sets(settings))
    names.insert(names.end(), set.names.begin(), set.names.end());
  return names;
}

}  // namespace troupe::service
