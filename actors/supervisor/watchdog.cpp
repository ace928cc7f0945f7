#include "actors/supervisor/watchdog.hpp"

#include <fmt/format.h>

#include "core/metronome.hpp"

namespace troupe {

// On the CPU, one kernel on a long row may take any time.
Watchdog::Watchdog(const Settings& settings, bool on_gpus)
    : settings_(settings), kernel_timeout_(settings.kernel_timeout), ranks_(settings.num_processes) {
  if (on_gpus && !kernel_timeout_) kernel_timeout_ = 300;
}

std::optional<std::string> Watchdog::find_hung_kernel(int64_t rank) const {
  const std::optional<RunningKernel>& kernel = ranks_.at(rank).pulse.kernel;
  if (!kernel || !kernel_timeout_ || kernel->seconds < static_cast<double>(*kernel_timeout_))
    return std::nullopt;
  return fmt::format("a kernel hung on rank {}: {} has not ended within kernel_timeout, {} s", rank,
                     kernel->what, *kernel_timeout_);
}

std::optional<std::string> Watchdog::hear(int64_t rank, const control::Pulse& pulse) {
  Watched& watched = ranks_.at(rank);
  watched.pulse = pulse;
  watched.silent_beats = 0;
  if (!watched.ready || pulse.seconds_waited <= static_cast<double>(settings_.ddp_timeout))
    return std::nullopt;
  return fmt::format("the job stalled: rank {} has waited in a collective for more than ddp_timeout, {} s",
                     rank, settings_.ddp_timeout);
}

std::optional<std::string> Watchdog::beat() {
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    if (Metronome::seconds_in(ranks_[rank].silent_beats++) >=
        static_cast<double>(settings_.heartbeat_timeout))
      return fmt::format("rank {} froze: it has been silent for heartbeat_timeout, {} s", rank,
                         settings_.heartbeat_timeout);
  }
  return std::nullopt;
}

std::string Watchdog::account() const {
  // Two metronomes drift, so one beat may pass without a pulse.
  constexpr int64_t usual_silence = 2;
  std::string text;
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    const auto& [pulse, silent_beats, ready] = ranks_[rank];
    text += fmt::format("\n  rank {}:", rank);
    if (silent_beats > usual_silence)
      text += fmt::format(" silent for {:.0f} s; before that", Metronome::seconds_in(silent_beats));
    if (!ready) text += " starting";
    if (ready && pulse.calls.empty()) text += " in no collective";
    if (pulse.kernel && pulse.kernel->seconds >= 1)
      text += fmt::format("\n    running {} for {:.0f} s", pulse.kernel->what, pulse.kernel->seconds);
    for (const std::string& call : pulse.calls) text += "\n    " + call;
  }
  return text;
}

}  // namespace troupe
