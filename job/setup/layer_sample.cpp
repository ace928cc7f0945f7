#include "job/setup/layer_sample.hpp"

#include <cmath>

#include "core/error.hpp"
#include "model/families/families.hpp"

namespace troupe {
namespace {

constexpr int64_t fewest_sampled_layers = 3;  // Fewer would not take turns in ZeRO's two buffers.
constexpr int64_t longest_run_of_layers = 8;

}  // namespace

// A run's length is right if the sample gives the whole model's own time and state on one rank.
LayerSample::LayerSample(const JobModel& job, const Model& whole, const Settings& settings,
                         BatchShape capacity, const AssumedRates& rates) {
  Settings alone = settings;
  alone.num_processes = alone.tensor_parallel_size = alone.sequence_parallel_size =
      alone.expert_parallel_size = 1;
  alone.mlp_tile_size.reset();
  const RecordingOptions options = recording_options_of(
      Purpose::training, alone, {.train_capacity = capacity, .round_documents = capacity.documents}, 0);
  const auto seconds = [&](const Tape& tape) { return PassCost(tape, Mesh(alone), rates).kernel_seconds; };
  const auto state = [&](const Tape& tape) {
    return resident_memory(tape.parameters.units, sharding_of(alone, 0));
  };

  const int64_t layers = language_config(job.config).layers();
  std::optional<std::pair<double, MemoryUse>> wanted;
  for (int64_t run = 1; run <= longest_run_of_layers; ++run) {
    runs_ = (layers - std::max(run, fewest_sampled_layers)) / run;
    const int64_t few = layers - runs_ * run;
    if (2 * (2 * few + run) > layers) continue;
    try {
      if (!wanted) {
        const Tape tape = troupe::record(whole, options);
        // Experts in only some layers are too few in a sample to take turns in their buffers.
        if (!tape.routers.layers.empty() && std::ssize(tape.routers.layers) < layers) break;
        wanted.emplace(seconds(tape), state(tape));
      }
      models_ = {job.model_under(settings, few), job.model_under(settings, few + run)};
      const std::vector<Tape> tapes = record(options);
      if (std::abs(of_whole(tapes, seconds) / wanted->first - 1) < 1e-9 &&
          of_whole(tapes, state) == wanted->second)
        return;
    } catch (const InputError&) {
      break;  // An adapter may have none of its modules in the first layers.
    }
  }
  models_ = {whole};
}

std::vector<Tape> LayerSample::record(const RecordingOptions& options) const {
  std::vector<Tape> tapes;
  tapes.reserve(models_.size());
  for (const Model& model : models_) tapes.push_back(troupe::record(model, options));
  return tapes;
}

void LayerSample::extend(Traffic& traffic, const Traffic& deeper) const {
  for (const auto& [group, bytes] : deeper.sent) extend(traffic.sent[group], bytes);
  for (const auto& [group, calls] : deeper.calls) extend(traffic.calls[group], calls);
  extend(traffic.copied, deeper.copied);
}

void LayerSample::extend(PassCost& cost, const PassCost& deeper) const {
  extend(cost.traffic, deeper.traffic);
  extend(cost.copied, deeper.copied);
  extend(cost.kernel_seconds, deeper.kernel_seconds);
  extend(cost.arithmetic_seconds, deeper.arithmetic_seconds);
}

void LayerSample::extend(StateCost& cost, const StateCost& deeper) const {
  extend(cost.earlier, deeper.earlier);
  extend(cost.last, deeper.last);
  extend(cost.update_seconds, deeper.update_seconds);
}

void LayerSample::extend(MemoryUse& use, const MemoryUse& deeper) const {
  for (const auto kind :
       {&MemoryUse::weights, &MemoryUse::gradients, &MemoryUse::optimizer, &MemoryUse::offloaded})
    extend(use.*kind, deeper.*kind);
}

}  // namespace troupe
