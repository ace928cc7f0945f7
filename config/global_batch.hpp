// How the micro-batch and the accumulation follow from global_batch_size.
#pragma once

#include "config/settings.hpp"

namespace troupe {

inline constexpr int64_t largest_global_batch = 1 << 24;

// The data rank that has the most rows of a step runs them in as few micro-batches as it may, and those are
// no larger than they need to be.
struct RankShare {
  RankShare(int64_t global_batch, int64_t data_ranks, int64_t largest_micro_batch);

  int64_t rows;
  int64_t micro_batches;
  int64_t micro_batch_size;
};

// With a global_batch_size, takes per_device_train_batch_size as a limit, and sets it and
// gradient_accumulation_steps as RankShare has them.
void follow_global_batch(Settings& settings);

}  // namespace troupe
