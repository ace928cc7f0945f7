// What the service offers every job. It never changes, so any thread may read it.
#pragma once

#include "actors/service/scheduling/quotas.hpp"
#include "actors/service/scheduling/slots.hpp"
#include "actors/service/sharing/confinement.hpp"

namespace troupe::service {

// The origin recorded for the settings that the service gives a job.
constexpr const char* service_origin = "the service";

struct JobHost {
  Environment environment;
  std::filesystem::path worker_program;
  std::filesystem::path working_folder;
  Slots slots;  // As at the start. The scheduler has the present ones.
  Confinement confinement;
  int ranks_lock = -1;  // A descriptor for every rank to hold.
  Quotas quotas;
  std::vector<std::string> gpu_ids;  // Gpu::id of each of the service's GPUs, in order.
};

}  // namespace troupe::service
