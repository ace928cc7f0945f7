#include "job/setup/elastic_layout.hpp"

#include "config/generation_shape.hpp"
#include "core/error.hpp"
#include "job/setup/layout_ranking.hpp"
#include "job/setup/objective_workload.hpp"

namespace troupe {
namespace {

GivenValue layout_value(std::string text) {
  return {std::move(text), "the layout on the ranks that there are"};
}

void set_count(GivenSettings& given, const char* name, int64_t count) {
  given[name] = layout_value(std::to_string(count));
}

// Only the sizes can be wrong, since the job's own mesh has been accepted.
bool can_be_split(const Model& model, const Settings& settings) {
  try {
    record(model, recording_options_of(Purpose::evaluation, settings, {.eval_capacity = {2, 1, 1, 2}}, 0));
    return true;
  } catch (const InputError&) {
    return false;
  }
}

// Each size becomes the largest that divides the ranks and that the model takes. The tensor size chooses
// first.
Settings with_nearest_mesh(const Settings& own, int64_t ranks, const Model& model) {
  Settings nearest = own;
  nearest.num_processes = ranks;
  const std::array sizes{&Settings::tensor_parallel_size, &Settings::sequence_parallel_size,
                         &Settings::expert_parallel_size};
  for (const auto size : sizes) nearest.*size = 1;
  for (const auto size : sizes) {
    const int64_t peers = ranks / nearest.tensor_parallel_size;
    for (nearest.*size = own.*size; nearest.*size > 1; --(nearest.*size)) {
      if (peers % nearest.*size == 0 && can_be_split(model, nearest)) break;
    }
  }
  return nearest;
}

std::optional<Layout> layout_if_it_fits(GivenSettings given, JobInputs& inputs, Cursor origin,
                                        const MemoryLimit& limit) {
  const Settings settings = parse_settings(given);
  const Workload workload =
      with_largest_sampler(inputs.workload_for(settings, origin), inputs, settings, limit);
  const MemoryUse use = largest_memory(inputs.model, settings, workload, limit.capability);
  if (!limit.admits(use)) return std::nullopt;
  return Layout{std::move(given), workload, limit.usable_on_device() - use.on_device()};
}

}  // namespace

GivenSettings with_fixed_steps(GivenSettings job) {
  const Settings settings = parse_settings(job);
  set_count(job, "global_batch_size", global_batch_for(settings));
  set_count(job, "per_device_train_batch_size", settings.per_device_train_batch_size);
  job.erase("gradient_accumulation_steps");
  if (job.erase("steps_per_generation") > 0 && settings.steps_per_generation)
    set_count(job, "generation_batch_size", GenerationShape(settings).completions);
  return job;
}

std::optional<Layout> layout_on(int64_t ranks, const GivenSettings& job, JobInputs& inputs, Cursor origin,
                                const MemoryLimit& limit) {
  const Settings own = parse_settings(job);
  TROUPE_ASSERT(ranks >= 1 && ranks <= own.num_processes);
  GivenSettings given = with_fixed_steps(job);
  if (ranks < own.num_processes) {
    const Settings nearest = with_nearest_mesh(own, ranks, inputs.model);
    set_count(given, "num_processes", ranks);
    set_count(given, "min_processes", std::min(ranks, own.fewest_ranks()));
    set_count(given, "tensor_parallel_size", nearest.tensor_parallel_size);
    set_count(given, "sequence_parallel_size", nearest.sequence_parallel_size);
    set_count(given, "expert_parallel_size", nearest.expert_parallel_size);
  }
  std::optional<Layout> as_chosen;
  try {
    as_chosen = layout_if_it_fits(ranks == own.num_processes ? job : given, inputs, origin, limit);
  } catch (const InputError&) {
    // With a smaller sequence group, a rank may have too many tiles.
    as_chosen.reset();
  }
  if (as_chosen) return as_chosen;

  const Settings settings = parse_settings(given);
  const Workload workload = inputs.workload_for(settings, origin);
  if (!workload.trains) return std::nullopt;
  const std::vector<Proposal> found =
      LayoutRanking(inputs, settings, workload, limit).best(inputs.model, settings, 1);
  if (found.empty()) return std::nullopt;
  for (const auto& [name, text] : found[0].changes) given[name] = layout_value(text);
  given.erase("gradient_accumulation_steps");
  return layout_if_it_fits(std::move(given), inputs, origin, limit);
}

}  // namespace troupe
