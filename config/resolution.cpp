#include "config/resolution.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/compat/accelerate_file.hpp"
#include "config/compat/batch_sizes.hpp"
#include "config/compat/deepspeed_file.hpp"
#include "config/compat/foreign_flags.hpp"
#include "config/compat/recipe_data.hpp"
#include "config/data_sets.hpp"
#include "config/generation_shape.hpp"
#include "config/global_batch.hpp"
#include "config/objectives.hpp"
#include "config/setting_value.hpp"
#include "config/step_schedule.hpp"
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

void check_fewest_ranks(const SettingsLayer& layer, const Settings& settings) {
  if (settings.fewest_ranks() > settings.num_processes) {
    throw InputError(
        "min_processes is {} (from {}), but num_processes is only {} (from {}); lower min_processes to {} or "
        "less, or raise num_processes",
        settings.fewest_ranks(), layer.find("min_processes")->origin, settings.num_processes,
        layer.find("num_processes")->origin, settings.num_processes);
  }
  if (settings.is_elastic() && global_batch_for(settings) > largest_global_batch) {
    throw InputError(
        "the global batch is {} rows, and with min_processes {} is the most; lower "
        "gradient_accumulation_steps",
        global_batch_for(settings), largest_global_batch);
  }
}

// Settings that count only together with another.
void note_idle_settings(SettingsLayer& layer, const Settings& settings) {
  const auto idle_unless = [&](bool is_used, std::string_view names, std::string_view condition) {
    for (const std::string_view name : words_of(is_used ? "" : names)) {
      if (const GivenValue* given = layer.find(std::string(name)))
        layer.ignore(fmt::format("{} ({})", name, condition), given->origin);
    }
  };
  const auto reports_to = [&](const char* target) {
    return std::ranges::count(settings.report_to, target) > 0;
  };
  idle_unless(settings.trains_adapter(),
              "lora_r lora_alpha lora_dropout lora_target_modules lora_target_parameters "
              "lora_modules_to_save use_rslora",
              "without use_peft");
  idle_unless(settings.load_in_4bit, "bnb_4bit_quant_type use_bnb_nested_quant", "without load_in_4bit");
  idle_unless(settings.gradient_checkpointing, "activation_offloading", "without gradient_checkpointing");
  idle_unless(
      settings.fp16,
      "loss_scale initial_scale_power loss_scale_window hysteresis consecutive_hysteresis min_loss_scale",
      "without fp16");
  idle_unless(settings.offload_param_device == "none" || settings.offloads_weights(), "offload_param_device",
              "below zero_stage 3");
  idle_unless(!settings.gradient_checkpointing, "keep_activations", "with gradient_checkpointing");
  idle_unless(settings.has_held_out_rows(), "eval_steps per_device_eval_batch_size", "without held-out rows");
  idle_unless(settings.early_stopping_patience.has_value(), "early_stopping_threshold",
              "without early_stopping_patience");
  idle_unless(settings.packing, "packing_strategy", "without packing");
  idle_unless(settings.dataset_mixture.empty(), "dataset_train_split", "with a mixture");
  idle_unless(settings.dataset_mixture.empty() || !settings.eval_dataset_name.empty(),
              "dataset_config dataset_revision", "with a mixture");
  idle_unless(!held_out_sets(settings).empty(), "dataset_test_split",
              settings.eval_split > 0 ? "with eval_split" : "without eval_strategy");
  idle_unless(reports_to("tensorboard"), "logging_dir", "without report_to tensorboard");
  idle_unless(!settings.report_to.empty(), "run_name", "without report_to");
  idle_unless(reports_to("wandb"), "wandb_project wandb_entity wandb_run_group", "without report_to wandb");
  idle_unless(settings.push_to_hub, "hub_model_id hub_revision hub_private_repo", "without push_to_hub");
  const bool samples = settings.goal() == Goal::grpo;
  idle_unless(settings.goal() != Goal::sft, "share_prompts", "with objective sft");
  idle_unless(settings.goal() == Goal::sft, "dataset_text_field", "with objective " + settings.objective);
  idle_unless(samples, "reward_timeout log_completions", "without objective grpo");
  idle_unless(samples || !settings.has_training_data(), "sampling_batch_size kv_cache_tokens",
              "without objective grpo");
  idle_unless(!settings.reward_funcs.empty(), "reward_funcs_dir", "without reward_funcs");
  idle_unless(settings.has_reference(), "use_bias_correction_kl", "with beta 0");
  idle_unless(settings.has_held_out_rows(), "num_generations_eval", "without held-out rows");
}

void warn_of_idle_smoothing(SettingsLayer& layer, const Settings& settings) {
  if (settings.label_smoothing == 0 || std::ranges::count(settings.loss_type, "robust") > 0) return;
  layer.say(NoteKind::warning,
            fmt::format(
                "label_smoothing {} (from {}) has no effect on loss_type {}, as in TRL; use loss_type robust",
                settings.label_smoothing, layer.find("label_smoothing")->origin,
                fmt::join(settings.loss_type, ", ")));
}

// A saved job.yaml then finds the functions from any folder.
void settle_reward_folder(SettingsLayer& layer, const Settings& settings) {
  if (settings.reward_funcs.empty()) return;
  GivenValue& folder =
      layer.values.emplace("reward_funcs_dir", GivenValue{"", "the working folder"}).first->second;
  folder.text =
      folder.text.empty() ? std::filesystem::current_path() : std::filesystem::absolute(folder.text);
}

void add_implied_switches(SettingsLayer& layer) {
  for (const auto& [name, implied] :
       {std::pair{"pure_bf16", "bf16"}, {"activation_offloading", "gradient_checkpointing"}}) {
    if (layer.is_on(name)) layer.values.emplace(implied, written_as(name, *layer.find(name)));
  }
}

// A job file's revision is one of its own model's.
void drop_replaced_revision(SettingsLayer& layer, const GivenSettings& flags, const GivenSettings& job_file) {
  const auto flagged = flags.find("model_name_or_path");
  const auto written = job_file.find("model_name_or_path");
  const GivenValue* revision = layer.find("model_revision");
  if (flagged == flags.end() || written == job_file.end() || flagged->second.text == written->second.text ||
      revision == nullptr || revision->text == "main" || flags.contains("model_revision"))
    return;
  layer.ignore("model_revision (of the model that model_name_or_path replaces)", revision->origin);
  layer.values.erase("model_revision");
}

// Returns the job file's entries as they were written.
GivenSettings add_job_file(SettingsLayer& layer, const GivenValue& path) {
  GivenSettings written = read_job_file(layer.locate(path.text), layer.refusals);
  if (const auto inner = written.extract("config"))
    layer.refusals.add(inner.mapped().origin + ": a job file cannot name another; merge the two");
  lay_over(layer, translate_flags(written, layer));
  return written;
}

void add_accelerate_file(SettingsLayer& layer, const GivenValue& path) {
  lay_over(layer, read_accelerate_file(path, layer));
  layer.values.emplace(note_name(NoteKind::pending, "config_file"), path);
  for (const char* name : {"config", "config_file"}) {
    if (const std::optional<GivenValue> inner = layer.take(name))
      throw InputError("{}: an accelerate file cannot name another file as {}", inner->origin, name);
  }
}

}  // namespace

GivenSettings expand_settings(const GivenSettings& given, const ConfigLocator& locate) {
  SettingsLayer layer = translate_flags(given, {.locate = locate});
  const GivenSettings flags = layer.values;
  GivenSettings job_file;
  if (const std::optional<GivenValue> path = layer.take("config"))
    layer.refusals.attempt([&] { job_file = add_job_file(layer, *path); });
  if (const std::optional<GivenValue> path = layer.take("config_file"))
    layer.refusals.attempt([&] { add_accelerate_file(layer, *path); });
  if (const std::optional<GivenValue> config = layer.take("deepspeed"); config && config->text != "None")
    layer.refusals.attempt([&] { read_deepspeed_file(*config, layer); });
  layer.refusals.attempt([&] { settle_data(layer, flags, job_file); });
  drop_replaced_revision(layer, flags, job_file);
  translate_for_objective(layer);
  layer.lay_over({.values = layer.fallbacks});
  add_implied_switches(layer);
  // Values are otherwise checked only by parse_settings, which a refused job never reaches.
  if (Settings unused; !layer.refusals.empty()) read_values(layer.values, unused, layer.refusals);
  layer.refusals.throw_if_any();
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
  if (settings.has_training_data()) check_for_training(settings, layer.values);
  // The batch sizes are final only now.
  const Settings settled = parse_settings(layer.values);
  check_fewest_ranks(layer, settled);
  if (settings.goal() == Goal::grpo) const GenerationShape checked(settled);
  if (settings.goal() == Goal::kto && settings.loss_type.at(0) == "kto" && global_batch_for(settled) < 2) {
    throw InputError(
        "kto compares each prompt with another row's answer, but the global batch is 1; use a "
        "global_batch_size of 2 or more, or loss_type apo_zero_unpaired");
  }
  settle_reward_folder(layer, settings);
  note_idle_settings(layer, settings);
  warn_of_idle_smoothing(layer, settings);
  return std::move(layer.values);
}

}  // namespace troupe
