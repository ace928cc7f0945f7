#include "job/output/resumption.hpp"

#include <fmt/format.h>
#include <spdlog/logger.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "comm/control/packed_json.hpp"
#include "config/declarations.hpp"
#include "config/generation_shape.hpp"
#include "io/checkpoint/piece_files.hpp"
#include "io/checksum.hpp"
#include "job/output/final_model.hpp"
#include "model/quantisation_config.hpp"

namespace troupe {
namespace {

using Texts = std::map<std::string, std::string>;
using Changes = std::vector<std::string>;

constexpr const char* adapter_scale_key = "adapter_scale";
constexpr const char* sampled_weights_key = "frozen_weights";  // Only format 1 has it.

// The keys of a manifest's inputs, as messages name them.
constexpr const char* model_key = "the model's weights";
constexpr const char* config_key = "the model's config.json";
constexpr const char* adapter_key = "the starting adapter";
constexpr const char* held_out_key = "the held-out rows";
constexpr const char* base_scheme_key = "the quantisation of the model's weights";  // Absent without any.

// A path counts by what it holds, a layout by its global batch, and quantisation by the base that it makes.
bool changes_result(const Declaration& setting) {
  if (setting.name == "reward_model_name_or_path") return true;
  for (const std::string_view group :
       {"Model", "Quantisation", "Layout", "Memory", "GPU", "Hosts", "Recovery", "Output"}) {
    if (setting.group == group) return false;
  }
  for (const std::string_view name : {"dataset_mixture", "dataset_config", "dataset_revision",
                                      "dataset_train_split", "dataset_test_split"}) {
    if (setting.name == name) return false;
  }
  return !setting.name.ends_with("_path") && !setting.name.ends_with("dataset_name") &&
         !setting.name.starts_with("allow_") && setting.name != "per_device_eval_batch_size";
}

Texts texts_of(const Settings& settings) {
  Texts texts;
  for (const Declaration& setting : declarations()) {
    const std::string_view name = setting.name;
    if (!name.starts_with("resume_") && !name.ends_with("output_dir"))
      texts.emplace(name, as_utf8(setting.text_in(settings)));
  }
  return texts;
}

Changes changed_settings(const Manifest& checkpoint, const Settings& settings, bool only_for_result) {
  Changes changes;
  for (const auto& [name, now] : texts_of(settings)) {
    const auto before = checkpoint.settings.find(name);
    if (before == checkpoint.settings.end() || before->second == now) continue;
    if (only_for_result && !changes_result(*find_declaration(name))) continue;
    if (name == "chat_template" || name == "dataset_mixture") {
      changes.push_back(name);  // Their texts are too long to show.
      continue;
    }
    const auto shown = [](const std::string& text) { return text.empty() ? "its default" : text; };
    changes.push_back(fmt::format("{} from {} to {}", name, shown(before->second), shown(now)));
  }
  return changes;
}

// Saving a model again changes these keys, and no number that training computes, unless rows are read by
// them. Quantisation is compared by itself.
std::string fingerprint_of(const ModelConfig& config, const RowNeeds& needs) {
  nlohmann::json sorted = config.json();
  for (const char* key :
       {"_name_or_path", "transformers_version", "use_cache", "dtype", "torch_dtype", "architectures",
        "bos_token_id", "eos_token_id", "pad_token_id", "quantization_config"})
    sorted.erase(key);
  if (needs.rows.padding_id) sorted["pad_token_id"] = *needs.rows.padding_id;
  if (needs.problem == ProblemType::single_label) sorted.erase("problem_type");
  return checksum_text(checksum_of_text(sorted.dump()));
}

bool differ_in(const Texts& before, const Texts& now, const std::string& key) {
  return before.contains(key) && now.contains(key) && before.at(key) != now.at(key);
}

bool held_out_rows_differ(const Manifest& checkpoint, const Manifest& run) {
  return differ_in(checkpoint.inputs, run.inputs, held_out_key);
}

// A job may train a model or an adapter in its own folder, which then holds its result and no longer its
// start.
Changes changed_weights(const Manifest& checkpoint, const Manifest& run, const Settings& settings) {
  const std::string result = FinalModel::fingerprint_in(settings.output_dir);
  Changes changes;
  for (const auto& [key, source] :
       {std::pair{model_key, model_key}, {config_key, model_key}, {adapter_key, adapter_key}}) {
    if (differ_in(checkpoint.inputs, run.inputs, key) && (result.empty() || result != run.inputs.at(source)))
      changes.emplace_back(key);
  }
  const auto scheme_in = [](const Manifest& manifest) {
    return manifest.inputs.contains(base_scheme_key) ? manifest.inputs.at(base_scheme_key) : "none";
  };
  if (scheme_in(checkpoint) != scheme_in(run))
    changes.push_back(
        fmt::format("{} from {} to {}", base_scheme_key, scheme_in(checkpoint), scheme_in(run)));
  return changes;
}

Changes changed_data(const Texts& before, const Texts& now) {
  Changes changes;
  for (const auto& [name, value] : before) {
    if (differ_in(before, now, name))
      changes.push_back(fmt::format("the data's {} from {} to {}", name, value, now.at(name)));
  }
  return changes;
}

Changes changed_batch(const Manifest& checkpoint, const Manifest& run) {
  Changes changes;
  if (checkpoint.global_batch != run.global_batch)
    changes.push_back(
        fmt::format("the global batch from {} to {}", checkpoint.global_batch, run.global_batch));
  if (checkpoint.drop_last != run.drop_last)
    changes.push_back(fmt::format("dataloader_drop_last from {} to {}", checkpoint.drop_last, run.drop_last));
  return changes;
}

// The flags that gave the checkpoint its global batch, where this job has others.
std::string batch_flags_of(const Manifest& checkpoint, const Manifest& run) {
  if (checkpoint.global_batch == run.global_batch) return "";
  std::string flags;
  for (const char* name : {"global_batch_size", "per_device_train_batch_size", "gradient_accumulation_steps",
                           "num_processes", "tensor_parallel_size", "sequence_parallel_size"}) {
    if (differ_in(checkpoint.settings, run.settings, name) && !checkpoint.settings.at(name).empty())
      flags += fmt::format(" --{} {}", name, checkpoint.settings.at(name));
  }
  return fmt::format("{}. --global_batch_size {} keeps its batch on any number of ranks",
                     flags.empty() ? "" : ". The run had" + flags, checkpoint.global_batch);
}

void append(Changes& changes, const Changes& more) {
  changes.insert(changes.end(), more.begin(), more.end());
}

void check_adapter(const Manifest& checkpoint, const Manifest& run, const Settings& settings,
                   const JobInputs& inputs) {
  if (checkpoint.data.contains(sampled_weights_key) &&
      checkpoint.data.at(sampled_weights_key) != inputs.starting_weights().sampled_fingerprint()) {
    throw InputError(
        "the checkpoint's adapter was trained on other weights than those of {}; name the model that the run "
        "began with",
        settings.model_name_or_path);
  }
  if (differ_in(checkpoint.data, run.data, adapter_scale_key)) {
    throw InputError(
        "the checkpoint's adapter is scaled by {}, and this job's by {}; keep lora_alpha and use_rslora",
        checkpoint.data.at(adapter_scale_key), run.data.at(adapter_scale_key));
  }
}

// Format 1 fingerprints the tokens alone, so where they now come out better, only the count of rows is left
// to compare.
bool rows_encode_better(const Manifest& checkpoint, const Manifest& run, const JobInputs& inputs) {
  return checkpoint.is_of_format_1() && inputs.counts.differs_from_format_1 &&
         differ_in(checkpoint.data, run.data, "fingerprint") && !differ_in(checkpoint.data, run.data, "rows");
}

void check_state(const Manifest& checkpoint, const Manifest& run, const Settings& settings) {
  const auto shape_in = [](const Manifest& manifest, const std::string& name) {
    return manifest.shapes.contains(name) ? fmt::format("[{}]", fmt::join(manifest.shapes.at(name), ", "))
                                          : "absent";
  };
  for (const Manifest* side : {&run, &checkpoint}) {
    for (const auto& [name, shape] : side->shapes) {
      if (shape_in(run, name) == shape_in(checkpoint, name)) continue;
      throw InputError(
          "the checkpoint is of another model: {} is {} there and {} in {}; name the model that the run "
          "began with, and keep its LoRA settings and added tokens",
          name, shape_in(checkpoint, name), shape_in(run, name), settings.model_name_or_path);
    }
  }
  std::set<std::string> moments;
  for (const SavedPiece& piece : checkpoint.pieces) moments.insert(piece.state);
  moments.erase(weights_state);
  if (std::ssize(moments) != settings.moments())
    throw InputError("the checkpoint was made with {}, but optim is {}; keep the optimizer",
                     moments.empty()       ? "sgd"
                     : moments.size() == 1 ? "rmsprop"
                                           : "AdamW",
                     settings.optim);
}

void check_reference(const Manifest& checkpoint, const Manifest& run, const Settings& settings) {
  if (!settings.has_reference() || differ_in(checkpoint.settings, run.settings, "objective")) return;
  for (const char* key : {model_key, adapter_key}) {
    if (!differ_in(checkpoint.inputs, run.inputs, key)) continue;
    throw InputError(
        "the run's reference is the model that it began with, and {} have changed since; name that model, "
        "or start a new run from this one with --resume_from_checkpoint false",
        key == std::string_view(model_key) ? key : "the starting adapter's weights");
  }
}

}  // namespace

Manifest describe_run(const Settings& settings, const JobInputs& inputs) {
  const TokenStore& store = inputs.rows->train_store();
  const bool is_seeded =
      settings.train_sampling_strategy == "random" || settings.eval_split > 0 || settings.goal() == Goal::kto;
  Manifest run{
      .settings = texts_of(settings),
      .inputs = {{model_key, inputs.weights->model_fingerprint()},
                 {config_key, fingerprint_of(inputs.config, inputs.needs)},
                 {adapter_key, inputs.weights->adapter_fingerprint()}},
      .data = {{"rows", std::to_string(store.rows())},
               {"fingerprint", checksum_text(store.fingerprint())},
               {"train_sampling_strategy", settings.train_sampling_strategy},
               {"seed", is_seeded ? std::to_string(settings.data_seed.value_or(settings.seed)) : "unused"},
               {"eval_split", fmt::format("{}", settings.eval_split)},
               {"packing", settings.packing ? std::to_string(settings.pack_length()) : "false"}},
      .global_batch = global_batch_for(settings),
      .drop_last = settings.dataloader_drop_last,
      .dynamic_loss_scale = settings.scales_loss_dynamically(),
      .dtype = std::string(name_of(settings.dtype()))};
  if (packing_splits_rows(settings)) run.data["packing"] += " by " + settings.packing_strategy;
  if (settings.goal() == Goal::grpo) {
    const GenerationShape shape(settings);
    run.data["generations"] = fmt::format("{} prompts x {} completions in {} steps of {}", shape.prompts(),
                                          shape.group, shape.steps(), shape.batch);
  }
  if (inputs.fed) run.data = {{"rows", "those that an app feeds"}};
  for (const TensorInfo& tensor : inputs.parameters.tensors()) run.shapes[tensor.name] = tensor.shape;
  if (const QuantisationScheme scheme = scheme_of(inputs.config); scheme.is_of_bitsandbytes())
    run.inputs[base_scheme_key] = scheme.name();
  if (inputs.continues_format_1) run.data[Manifest::left_out_rows_key] = "kept in place";
  if (inputs.lora()) run.data[adapter_scale_key] = fmt::format("{}", inputs.lora()->scale);
  if (!inputs.rows->eval_rows().empty()) {
    run.inputs[held_out_key] = checksum_text(
        checksum_of(std::as_bytes(inputs.rows->eval_rows()), inputs.rows->eval_store().fingerprint()));
  }
  return run;
}

std::optional<std::string> held_out_fingerprint(const Manifest& run) {
  return run.inputs.contains(held_out_key) ? std::optional(run.inputs.at(held_out_key)) : std::nullopt;
}

Texts model_fingerprints(const Manifest& run) {
  Texts fingerprints = run.inputs;
  fingerprints.erase(held_out_key);
  return fingerprints;
}

std::optional<std::string> difference_from(const Manifest& checkpoint, const Settings& settings,
                                           const Manifest* run) {
  if (checkpoint.is_of_format_1()) return "its format does not record the job";
  Changes changes = changed_settings(checkpoint, settings, true);
  if (checkpoint.global_batch != global_batch_for(settings)) changes.emplace_back("the global batch");
  if (run != nullptr && changes.empty()) {
    changes = changed_weights(checkpoint, *run, settings);
    if (!changed_data(checkpoint.data, run->data).empty()) changes.emplace_back("the training rows");
    if (held_out_rows_differ(checkpoint, *run) ||
        checkpoint.inputs.contains(held_out_key) != run->inputs.contains(held_out_key))
      changes.emplace_back(held_out_key);
    if (checkpoint.shapes != run->shapes) changes.emplace_back("the trained tensors");
  }
  if (changes.empty()) return std::nullopt;
  return fmt::format("this job changes {}", fmt::join(changes, ", "));
}

Cursor origin_in(const Manifest& checkpoint, const Manifest& run, const Settings& settings,
                 const JobInputs& inputs, spdlog::logger& log) {
  check_state(checkpoint, run, settings);
  check_adapter(checkpoint, run, settings, inputs);
  check_reference(checkpoint, run, settings);
  Cursor cursor = checkpoint.cursor;
  Texts data = checkpoint.data;
  if (rows_encode_better(checkpoint, run, inputs)) {
    data.erase("fingerprint");
    // The same rows may make fewer packs.
    if (cursor.rows >= inputs.rows->train_row_count()) cursor = {cursor.step, cursor.epoch + 1, 0};
    log.warn(
        "some rows now encode better than in the checkpoint, so troupe could check only that there are as "
        "many. {}",
        settings.packing ? "They are packed anew, so the rest of this epoch may repeat or miss some"
                         : "The run goes on from the row at which it stopped");
  }
  Changes changes = changed_data(data, run.data);
  const bool is_other_data = !changes.empty();
  append(changes, changed_batch(checkpoint, run));
  append(changes, changed_weights(checkpoint, run, settings));
  if (settings.tracks_best() && held_out_rows_differ(checkpoint, run))
    changes.push_back(fmt::format("{}, by which the best model is chosen", held_out_key));
  if (!changes.empty()) {
    const std::string changed =
        fmt::format("the job has changed since the checkpoint: {}", fmt::join(changes, ", and "));
    const char* outcome =
        is_other_data ? "start on the new data from its beginning" : "go on from the same row";
    if (!settings.resume_with_changes)
      throw InputError("{}. Undo that, or pass --resume_with_changes to {}{}", changed, outcome,
                       batch_flags_of(checkpoint, run));
    log.warn("{}; the run will {}", changed, outcome);
  }
  Changes named = changed_settings(checkpoint, settings, false);
  if (held_out_rows_differ(checkpoint, run)) named.emplace_back(held_out_key);
  if (!named.empty()) {
    log.log(difference_from(checkpoint, settings) ? spdlog::level::warn : spdlog::level::info,
            "Changed since the checkpoint: {}", fmt::join(named, "; "));
  }
  if (inputs.continues_format_1) {
    log.warn(
        "the run began in the first release, so it keeps max_length {}, and is not refused for what its rows "
        "or its model would lose; `troupe data` makes the checks of a new run",
        settings.pack_length());
  }
  if (checkpoint.is_of_format_1() && evaluations_are_stale(checkpoint, run, inputs))
    log.warn(
        "the held-out rows now encode better, so earlier evaluations cannot be compared with those to come");
  return is_other_data ? Cursor{cursor.step} : cursor;
}

bool evaluations_are_stale(const Manifest& checkpoint, const Manifest& run, const JobInputs& inputs) {
  if (!checkpoint.is_of_format_1()) return held_out_rows_differ(checkpoint, run);
  const bool is_split_off =
      !inputs.rows->eval_rows().empty() && &inputs.rows->eval_store() == &inputs.rows->train_store();
  return inputs.held_out_differs_from_format_1 ||
         (is_split_off && differ_in(checkpoint.data, run.data, "fingerprint"));
}

UpdateHistory updates_from(const Manifest& checkpoint, const Settings& settings) {
  if (checkpoint.dynamic_loss_scale && settings.scales_loss_dynamically()) return checkpoint.updates;
  return {.updates = checkpoint.updates.updates, .loss_scale = settings.initial_loss_scale()};
}

}  // namespace troupe
