#include "config/resolution.hpp"

#include "config/compat/accelerate_file.hpp"
#include "config/compat/batch_sizes.hpp"
#include "config/compat/deepspeed_file.hpp"
#include "config/compat/foreign_flags.hpp"
#include "config/setting_value.hpp"
#include "config/yaml_settings.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

// A flag that counts ranks by machine overrides a file that counts them in all.
void lay_over(SettingsLayer& layer, SettingsLayer lower) {
  const std::string each = note_name(NoteKind::pending, "nproc_per_node");
  if (layer.find(each) != nullptr) lower.values.erase("num_processes");
  if (layer.find("num_processes") != nullptr) lower.values.erase(each);
  layer.lay_over(std::move(lower));
}

void settle_ranks(SettingsLayer& layer, int64_t machines, int64_t default_ranks) {
  const GivenValue* each = layer.find(note_name(NoteKind::pending, "nproc_per_node"));
  if (each != nullptr && each->text != "gpu" && each->text != "auto" && each->text != "-1")
    layer.set("num_processes",
              {std::to_string(machines * *pending_count(layer, "nproc_per_node")), each->origin});
  layer.values.emplace("num_processes",
                       GivenValue{std::to_string(machines * default_ranks), "the number of devices"});
}

// Settings that count only together with another.
void note_idle_settings(SettingsLayer& layer, const Settings& settings) {
  const auto idle_unless = [&](bool is_used, std::string_view names, std::string_view condition) {
    for (const std::string_view name : words_of(is_used ? "" : names)) {
      if (const GivenValue* given = layer.find(std::string(name)))
        layer.ignore(fmt::format("{} ({})", name, condition), given->origin);
    }
  };
  const bool has_held_out = !settings.eval_dataset_name.empty() || settings.eval_split > 0;
  idle_unless(settings.trains_adapter(),
              "lora_r lora_alpha lora_dropout lora_target_modules lora_modules_to_save use_rslora",
              "without use_peft");
  idle_unless(
      settings.fp16,
      "loss_scale initial_scale_power loss_scale_window hysteresis consecutive_hysteresis min_loss_scale",
      "without fp16");
  idle_unless(settings.offload_param_device == "none" || settings.offloads_weights(), "offload_param_device",
              "below zero_stage 3");
  idle_unless(!settings.gradient_checkpointing, "keep_activations", "with gradient_checkpointing");
  idle_unless(has_held_out, "eval_steps per_device_eval_batch_size",
              "without eval_dataset_name or eval_split");
  idle_unless(!settings.report_to.empty(), "logging_dir run_name", "without report_to tensorboard");
}

}  // namespace

GivenSettings expand_settings(const GivenSettings& given, const ConfigLocator& locate) {
  SettingsLayer layer = translate_flags(given, {.locate = locate});
  if (const std::optional<GivenValue> job_file = layer.take("config")) {
    const GivenSettings written = read_job_file(locate(job_file->text));
    if (written.contains("config"))
      throw InputError("{}: a job file cannot name another; merge the two", written.at("config").origin);
    lay_over(layer, translate_flags(written, layer));
  }
  if (const std::optional<GivenValue> path = layer.take("config_file")) {
    lay_over(layer, read_accelerate_file(*path, layer));
    layer.values.emplace(note_name(NoteKind::pending, "config_file"), *path);
    for (const char* name : {"config", "config_file"}) {
      if (const std::optional<GivenValue> inner = layer.take(name))
        throw InputError("{}: an accelerate file cannot name another file as {}", inner->origin, name);
    }
  }
  if (const std::optional<GivenValue> config = layer.take("deepspeed"); config && config->text != "None")
    read_deepspeed_file(*config, layer);
  layer.lay_over({.values = layer.fallbacks});
  return std::move(layer.values);
}

GivenSettings resolve_settings(const GivenSettings& given, int64_t machines, int64_t default_ranks) {
  SettingsLayer layer{.values = expand_settings(given)};
  settle_ranks(layer, machines, default_ranks);
  const Settings settings = parse_settings(layer.values);
  if (settings.packing && settings.max_length == unlimited_length)
    throw InputError("packing needs a max_length, but that is None (from {})",
                     layer.find("max_length")->origin);
  settle_batch_sizes(layer, settings, Mesh(settings));
  note_idle_settings(layer, settings);
  return std::move(layer.values);
}

}  // namespace troupe
