// Keeps each rank's latest pulse, to tell busy ranks from frozen ones and say what each was waiting for.
#pragma once

#include <optional>

#include "comm/control/rank_protocol.hpp"
#include "config/settings.hpp"

namespace troupe {

// A method complains by returning text that continues the sentence "in step 7, ...".
class Watchdog {
 public:
  Watchdog(const Settings& settings, bool on_gpus);

  // A rank's waits are not timed until it is ready, since the link test has its own time limit.
  void note_ready(int64_t rank) { ranks_.at(rank).ready = true; }

  // Complains if the rank has waited too long in a collective.
  std::optional<std::string> hear(int64_t rank, const control::Pulse& pulse);

  // To be called after hear(). Complains if the rank has been starting or saving for too long without
  // progress. Waiting for other ranks counts as progress, and so does any report but a pulse.
  std::optional<std::string> find_stuck(int64_t rank) const;
  void note_progress(int64_t rank) { ranks_.at(rank).idle_pulses = 0; }

  // Complains if, by its latest pulse, the rank has been in one kernel for too long.
  std::optional<std::string> find_hung_kernel(int64_t rank) const;

  // To be called at each beat of a Metronome. Complains of each rank that has now been silent for too long.
  std::map<int64_t, std::string> beat();

  // Lines with each rank's recent calls.
  std::string account() const;

 private:
  struct Watched {
    control::Pulse pulse;
    int64_t silent_beats = 0;
    bool ready = false;
    int64_t idle_pulses = 0;
  };

  const Settings settings_;
  std::optional<int64_t> kernel_timeout_;
  std::vector<Watched> ranks_;
};

}  // namespace troupe
