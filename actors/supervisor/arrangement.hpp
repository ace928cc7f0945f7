// Chooses how many ranks a job goes on with, where, and in which layout.
#pragma once

#include "actors/supervisor/device_pool.hpp"
#include "job/setup/prepared_job.hpp"

namespace troupe {

struct Arrangement {
  std::vector<Place> places;  // By rank.
  Layout layout;
};

// Takes as many of the pool's places as any layout fits on, up to num_processes. Throws TooFewRanks.
Arrangement arrange(PreparedJob& job, DevicePool& pool);

}  // namespace troupe
