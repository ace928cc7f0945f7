// GRPO's batch arithmetic: how many completions are sampled at once, and how many steps train on them.
#pragma once

#include "config/settings.hpp"

namespace troupe {

struct GenerationShape {
  // Takes resolved settings. Throws InputError unless `group` and `batch` both divide `completions`.
  explicit GenerationShape(const Settings& settings);

  int64_t prompts() const { return completions / group; }
  int64_t steps() const { return completions / batch * iterations; }

  int64_t completions = 0;  // Of a generation.
  int64_t group = 0;        // The completions of a prompt, at least 2.
  int64_t eval_group = 0;   // The same for a held-out prompt, which may have one.
  int64_t batch = 0;        // The completions of a step.
  int64_t iterations = 0;   // Passes over a generation.
};

}  // namespace troupe
