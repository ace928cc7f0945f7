// What the operator says about the cluster. A field is the flag of its name, with `slurm_` in front.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace troupe::service {

struct SlurmOptions {
  std::string dir;  // Every node reaches it by this path. If empty, `slurm` in the state folder.
  std::string partition;
  std::string account;
  int64_t minutes = 0;       // An allocation's time limit, or 0 for the partition's.
  int64_t save_seconds = 0;  // The notice ahead of that limit, or 0 for the default.
  int64_t gpus_per_node = 0;
  int64_t ranks_per_node = 1;  // Counts only without GPUs.
  int64_t cpus_per_rank = 1;
  std::vector<std::string> arg;  // For sbatch.
  double poll_seconds = 10;
  double regrow_seconds = 120;

  bool operator==(const SlurmOptions&) const = default;
};

}  // namespace troupe::service
