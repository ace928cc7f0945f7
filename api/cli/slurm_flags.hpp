// The flags of `troupe serve` that describe a Slurm cluster.
#pragma once

#include "actors/service/slurm/slurm_options.hpp"

namespace CLI {
class App;
}

namespace troupe {

void add_slurm_options(CLI::App& serve, service::SlurmOptions& options);

}  // namespace troupe
