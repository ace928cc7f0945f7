// What the service offers every job. It never changes, so any thread may read it.
#pragma once

#include "actors/server/confinement.hpp"
#include "actors/server/slots.hpp"

namespace troupe::server {

struct JobHost {
  Environment environment;
  std::filesystem::path worker_program;
  std::filesystem::path working_folder;
  Slots slots;
  Confinement confinement;
  int ranks_lock = -1;  // A descriptor for every rank to hold.
};

}  // namespace troupe::server
