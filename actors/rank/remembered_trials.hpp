// A rank's side of the kernel self-check. It caches the verdicts in a file, and tells the supervisor which
// kernel is being tested, so that a kernel that crashes the rank is left out of the next attempt.
#pragma once

#include <filesystem>
#include <map>
#include <mutex>

#include "comm/control/rank_protocol.hpp"
#include "core/environment.hpp"

namespace troupe {

class RememberedTrials final : public Trials {
 public:
  using Report = std::function<void(const control::Trying&)>;

  // `mode` is the setting gpu_self_check.
  RememberedTrials(std::string mode, std::vector<Trial> fatal_trials, KernelWatch& watch, Report report);

  // Reads the verdicts for this identity of a GPU and this build of the module, from the user's cache folder.
  // Where that cannot be written, nothing is remembered.
  void recall(const std::string& identity, const std::filesystem::path& module,
              const Environment& environment);

  Defect find_defect(const Trial& trial, const Run& run) override;

 private:
  Defect run_watched(const Trial& trial, const Run& run, bool compare);
  void remember(const Trial& trial, const Defect& defect);

  const std::string mode_;
  const std::vector<Trial> fatal_trials_;
  KernelWatch& watch_;
  const Report report_;
  std::mutex mutex_;  // One trial runs at a time.
  std::filesystem::path file_;
  std::map<std::string, std::string> verdicts_;  // A defect, or empty, by the trial's key.
};

}  // namespace troupe
