// The arguments that Slurm's commands get, and the meaning of what they print.
#pragma once

#include <optional>
#include <string_view>

#include "actors/service/slurm/slurm_options.hpp"

namespace troupe::service::slurm {

// Throws InputError.
void check_options(const SlurmOptions& options);

// What one run asks Slurm for.
struct Shape {
  int64_t ranks = 1;
  int64_t ranks_per_node = 1;  // An elastic job's last node may have fewer.
  int64_t nodes = 1;
  int64_t fewest_nodes = 1;
  int64_t threads = 1;  // For each rank.
  bool on_gpus = false;
  bool is_elastic = false;
};

// Only an elastic job has `fewest_ranks`. Any other gets the fewest nodes that share its ranks evenly.
Shape shape_for(const SlurmOptions& options, int64_t ranks, std::optional<int64_t> fewest_ranks,
                int64_t threads, bool on_gpus);

// The operator's own come first, so that they cannot override the others.
std::vector<std::string> sbatch_arguments(const SlurmOptions& options, const Shape& shape);

// Whether sbatch has refused a job for a reason that passes.
bool is_passing_refusal(std::string_view printed);

// When a job would start, from `sbatch --test-only` with times as seconds since 1970.
std::optional<int64_t> read_start_time(std::string_view printed);

struct QueueEntry {
  enum class Phase { waiting, running, completing, ended };

  Phase phase() const;

  int64_t id = 0;
  std::string state;
  int64_t nodes = 0;
  std::string node_list;
  std::string reason;
  std::string name;
};

inline constexpr const char* queue_format = "--format=%i|%j|%T|%D|%N|%r";

// The jobs whose names start with `prefix`. Throws InputError if a line of one of them is malformed.
std::vector<QueueEntry> read_queue(std::string_view printed, std::string_view prefix);

struct NodeAddress {
  std::string address;
  int64_t nodes = 0;  // That have this address.
};

inline constexpr const char* address_format = "--format=%N|%o";

// Throws InputError if sinfo has not listed the node.
NodeAddress read_address(std::string_view printed, std::string_view node);

// Nothing unless the whole text is a number from 0 up.
std::optional<int64_t> read_whole_number(std::string_view text);

}  // namespace troupe::service::slurm
