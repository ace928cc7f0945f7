// What a job is to run on. It is settled before any model or data is touched.
#pragma once

#include "comm/control/machine_protocol.hpp"
#include "comm/cuda_entry.hpp"
#include "job/job_observer.hpp"
#include "job/job_request.hpp"

namespace troupe {

struct Manifest;

struct JobSetup {
  // Reads the files that the settings name, and logs what has no effect. Throws InputError.
  JobSetup(const JobRequest& request, spdlog::logger& log);

  // Logs the defaults in use that are not TRL's. That helps only once a language model's job is accepted.
  void report_defaults(spdlog::logger& log) const;

  // The most that this machine runs.
  int64_t ranks_per_machine() const { return room.value_or(ceil_div(mesh.ranks(), launch.machines)); }
  int64_t ranks_on_host() const { return ranks_per_machine() * launch.machines_on_host; }
  bool starts_short() const { return ranks_per_machine() * launch.machines < mesh.ranks(); }

  // The GPUs of this host's ranks, and the oldest one's capability, or 0.
  std::span<const Gpu> gpus_in_use() const;
  int capability() const;

  machines::Hardware hardware() const;

  // The version, the kind of device, and every setting that could change a result or a collective.
  machines::Facts facts() const;

  const Launch launch;
  const std::optional<int64_t> room;
  const std::vector<Gpu> visible_gpus;
  const std::vector<Gpu> gpus;   // Those that the job uses. None for the CPU.
  const GivenSettings resolved;  // Includes the notes of settings_notes.hpp.
  const GivenSettings given;     // Plain settings, for the ranks.
  const Settings settings;
  const Mesh mesh;
  // If the job resumes a run begun in checkpoint format 1: that run's row count, from its manifest.
  const std::optional<std::string> format_1_rows;

 private:
  JobSetup(const JobRequest& request, const GivenSettings& expanded, spdlog::logger& log);
  JobSetup(const JobRequest& request, const GivenSettings& expanded,
           const std::optional<Manifest>& checkpoint, spdlog::logger& log);
};

// Suppresses the report on the settings, for a job whose settings troupe chose itself.
GivenSettings unreported(GivenSettings given);

}  // namespace troupe
