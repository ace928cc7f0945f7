// This process's place among those that were started for one job. Each is called a machine, as in
// accelerate, though a launcher may put several on one host. Machine 0 supervises.
#pragma once

#include <string>

#include "config/settings.hpp"
#include "core/environment.hpp"

namespace troupe {

struct Launch {
  int64_t machine = 0;
  int64_t machines = 1;
  int64_t machines_on_host = 1;
  std::string main_address;  // Empty if only machine 0 knows it.

  bool is_one_host() const { return machines_on_host == machines; }
};

// From the variables of torchrun, Open MPI, MPICH or srun, or else from the settings. Throws InputError.
Launch find_launch(const Settings& settings, const Environment& environment);

}  // namespace troupe
