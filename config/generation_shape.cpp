#include "config/generation_shape.hpp"

#include <numeric>

#include "config/step_schedule.hpp"
#include "core/error.hpp"

namespace troupe {

GenerationShape::GenerationShape(const Settings& settings)
    : group(settings.num_generations),
      eval_group(settings.num_generations_eval.value_or(group)),
      batch(global_batch_for(settings)),
      iterations(settings.num_iterations) {
  const int64_t micro = settings.per_device_train_batch_size;
  const int64_t ranks = Mesh(settings).data_size();
  const auto times_micro_batch = [&](const char* name, int64_t count) {
    return fmt::format("{} {} x per_device_train_batch_size {} x {} data-parallel ranks", name, count, micro,
                       ranks);
  };
  const int64_t accumulation = settings.gradient_accumulation_steps;
  const std::string step = settings.global_batch_size
                               ? "global_batch_size"
                               : times_micro_batch("gradient_accumulation_steps", accumulation);

  completions = batch;
  std::string source = step;
  if (settings.generation_batch_size) {
    completions = *settings.generation_batch_size;
    source = "generation_batch_size";
  } else if (const std::optional<int64_t> count = settings.steps_per_generation) {
    // It counts micro-batches, and a step's last may be short.
    completions = *count / accumulation * batch + *count % accumulation * micro * ranks;
    source = completions == *count * micro * ranks
                 ? times_micro_batch("steps_per_generation", *count)
                 : fmt::format("steps_per_generation {}, where {} micro-batches make global_batch_size {}",
                               *count, accumulation, batch);
  }

  if (group < 2)
    throw InputError("num_generations is {}, but an advantage compares completions; use 2 or more", group);
  constexpr int64_t most = 1 << 20;
  if (completions > most)
    throw InputError("a generation has {} completions ({}); use {} or fewer", completions, source, most);
  if (completions % group == 0 && completions % batch == 0) return;
  throw InputError(
      "a generation has {} completions ({}), which is not a multiple of {}; use generation_batch_size {}{}{}",
      completions, source,
      completions % group != 0 ? fmt::format("num_generations {}", group)
                               : fmt::format("a step's {} ({})", batch, step),
      round_up(completions, std::lcm(group, batch)),
      settings.steps_per_generation ? " in the place of steps_per_generation" : "",
      settings.generation_batch_size || settings.steps_per_generation
          ? ""
          : fmt::format(", or global_batch_size {}", round_up(batch, group)));
}

}  // namespace troupe
