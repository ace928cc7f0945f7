#include "actors/service/resumption.hpp"

#include <fmt/format.h>
#include <spdlog/logger.h>

#include <algorithm>

#include "io/checkpoint/piece_files.hpp"
#include "io/checksum.hpp"

namespace troupe {
namespace {

// A checkpoint of an adapter holds neither of these, and means nothing without them.
constexpr const char* frozen_weights_key = "frozen_weights";
constexpr const char* adapter_scale_key = "adapter_scale";

void check_adapter(const Manifest& checkpoint, const Manifest& run, const Settings& settings) {
  const auto differs = [&](const char* key) {
    return checkpoint.data.contains(key) && run.data.contains(key) &&
           checkpoint.data.at(key) != run.data.at(key);
  };
  if (differs(frozen_weights_key)) {
    throw InputError(
        "the checkpoint's adapter was trained on other weights than those of {}; name the model that the run "
        "began with",
        settings.model_name_or_path);
  }
  if (differs(adapter_scale_key)) {
    throw InputError(
        "the checkpoint's adapter is scaled by {}, and this job's by {}; keep lora_alpha and use_rslora",
        checkpoint.data.at(adapter_scale_key), run.data.at(adapter_scale_key));
  }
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
  const bool has_moments = std::ranges::any_of(
      checkpoint.pieces, [](const SavedPiece& piece) { return piece.state != weights_state; });
  if (has_moments != (settings.moments() > 0))
    throw InputError("the checkpoint was made with {}, but optim is {}; keep the optimizer",
                     has_moments ? "AdamW" : "sgd", settings.optim);
}

}  // namespace

Manifest describe_run(const Settings& settings, const JobInputs& inputs) {
  const TokenStore& store = inputs.rows->train_store();
  const bool is_seeded = settings.train_sampling_strategy == "random" || settings.eval_split > 0;
  Manifest run{
      .data = {{"rows", std::to_string(store.rows())},
               {"fingerprint", checksum_text(store.fingerprint())},
               {"train_sampling_strategy", settings.train_sampling_strategy},
               {"seed", is_seeded ? std::to_string(settings.data_seed.value_or(settings.seed)) : "unused"},
               {"eval_split", fmt::format("{}", settings.eval_split)},
               {"packing", settings.packing ? std::to_string(settings.max_length) : "false"}},
      .global_batch = global_batch_for(settings),
      .drop_last = settings.dataloader_drop_last,
      .dynamic_loss_scale = settings.scales_loss_dynamically()};
  if (inputs.fed) run.data = {{"rows", "those that an app feeds"}};
  for (const TensorInfo& tensor : inputs.parameters.tensors()) run.shapes[tensor.name] = tensor.shape;
  if (const std::optional<Adapter> adapter = inputs.lora()) {
    run.data[frozen_weights_key] = inputs.starting_weights().fingerprint(true);
    run.data[adapter_scale_key] = fmt::format("{}", adapter->scale);
  }
  return run;
}

Cursor origin_in(const Manifest& checkpoint, const Settings& settings, const JobInputs& inputs,
                 spdlog::logger& log) {
  const Manifest run = describe_run(settings, inputs);
  check_state(checkpoint, run, settings);
  check_adapter(checkpoint, run, settings);
  std::vector<std::string> changes;
  for (const auto& [name, value] : checkpoint.data) {
    const auto now = run.data.find(name);
    if (now != run.data.end() && now->second != value)
      changes.push_back(fmt::format("the data's {} from {} to {}", name, value, now->second));
  }
  const bool is_other_data = !changes.empty();
  if (checkpoint.global_batch != run.global_batch)
    changes.push_back(
        fmt::format("the global batch from {} to {}", checkpoint.global_batch, run.global_batch));
  if (checkpoint.drop_last != run.drop_last)
    changes.push_back(fmt::format("dataloader_drop_last from {} to {}", checkpoint.drop_last, run.drop_last));
  if (changes.empty()) return checkpoint.cursor;

  const std::string changed =
      fmt::format("the job has changed since the checkpoint: {}", fmt::join(changes, ", and "));
  const char* outcome =
      is_other_data ? "start on the new data from its beginning" : "go on from the same row";
  if (!settings.resume_with_changes)
    throw InputError("{}. Undo that, or pass --resume_with_changes to {}", changed, outcome);
  log.warn("{}; the run will {}", changed, outcome);
  return is_other_data ? Cursor{checkpoint.cursor.step} : checkpoint.cursor;
}

UpdateHistory updates_from(const Manifest& checkpoint, const Settings& settings) {
  if (checkpoint.dynamic_loss_scale && settings.scales_loss_dynamically()) return checkpoint.updates;
  return {.updates = checkpoint.updates.updates, .loss_scale = settings.initial_loss_scale()};
}

}  // namespace troupe
