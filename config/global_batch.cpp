#include "config/global_batch.hpp"

#include "core/partition.hpp"

namespace troupe {

RankShare::RankShare(int64_t global_batch, int64_t data_ranks, int64_t largest_micro_batch)
    : rows(ceil_div(global_batch, data_ranks)),
      micro_batches(ceil_div(rows, largest_micro_batch)),
      micro_batch_size(ceil_div(rows, micro_batches)) {}

// There may be no mesh yet: num_processes can still be open, and is checked later.
void follow_global_batch(Settings& settings) {
  if (!settings.global_batch_size) return;
  const int64_t data_ranks =
      ceil_div(settings.num_processes, settings.tensor_parallel_size * settings.sequence_parallel_size);
  const RankShare share(*settings.global_batch_size, data_ranks, settings.per_device_train_batch_size);
  settings.per_device_train_batch_size = share.micro_batch_size;
  settings.gradient_accumulation_steps = share.micro_batches;
}

}  // namespace troupe
