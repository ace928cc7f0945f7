// What a job is to run on. It is settled before any model or data is touched.
#pragma once

#include "actors/service/job_observer.hpp"
#include "actors/service/job_request.hpp"
#include "comm/cuda_entry.hpp"
#include "comm/machine_protocol.hpp"

namespace troupe {

struct JobSetup {
  // Reads the files that the settings name, and logs what has no effect. Throws InputError.
  JobSetup(const JobRequest& request, spdlog::logger& log);

  int64_t ranks_per_machine() const { return mesh.ranks() / launch.machines; }
  int64_t ranks_on_host() const { return ranks_per_machine() * launch.machines_on_host; }
  Range own_ranks() const { return Range{launch.machine, launch.machine + 1}.scaled(ranks_per_machine()); }

  // Of every visible GPU, in order; empty for one that the job leaves alone.
  std::vector<std::string> gpu_ids() const;

  // The version, the kind of device, and every setting that could change a result or a collective.
  machines::Facts facts() const;

  const Launch launch;
  const std::vector<Gpu> visible_gpus;
  const std::vector<Gpu> gpus;   // Those that the job uses. None for the CPU.
  const GivenSettings resolved;  // With the asides.
  const GivenSettings given;     // Plain settings, for the ranks.
  const Settings settings;
  const Mesh mesh;

 private:
  JobSetup(const JobRequest& request, const GivenSettings& expanded, spdlog::logger& log);
};

// For a job whose settings troupe chose itself, so that nobody needs a report on them.
GivenSettings unreported(GivenSettings given);

}  // namespace troupe
