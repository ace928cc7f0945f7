#include "actors/supervisor/failures/watchdog.hpp"

#include <fmt/format.h>

#include "comm/large_groups.hpp"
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
  const bool is_idle =
      (!watched.ready || pulse.moves_state) && pulse.pieces_moved == watched.pulse.pieces_moved;
  watched.idle_pulses = is_idle ? watched.idle_pulses + 1 : 0;
  watched.pulse = pulse;
  watched.silent_beats = 0;
  if (!watched.ready || pulse.seconds_waited <= static_cast<double>(settings_.ddp_timeout))
    return std::nullopt;
  return fmt::format("the job stalled: rank {} has waited in a collective for more than ddp_timeout, {} s",
                     rank, settings_.ddp_timeout);
}

std::optional<std::string> Watchdog::find_stuck(int64_t rank) const {
  const Watched& watched = ranks_.at(rank);
  if (Metronome::seconds_in(watched.idle_pulses) <= static_cast<double>(settings_.io_timeout))
    return std::nullopt;
  return fmt::format("rank {} is stuck {}: it has made no progress for io_timeout, {} s", rank,
                     watched.ready               ? "saving"
                     : watched.pulse.moves_state ? "loading"
                                                 : "starting",
                     settings_.io_timeout);
}

std::map<int64_t, std::string> Watchdog::beat() {
  std::map<int64_t, std::string> complaints;
  for (int64_t rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (Metronome::seconds_in(ranks_[rank].silent_beats++) >=
        static_cast<double>(settings_.heartbeat_timeout))
      complaints[rank] = fmt::format("rank {} froze: it has been silent for heartbeat_timeout, {} s", rank,
                                     settings_.heartbeat_timeout);
  }
  return complaints;
}

std::string Watchdog::account() const {
  // Two metronomes drift, so one beat may pass without a pulse.
  constexpr int64_t usual_silence = 2;
  std::vector<std::string> texts(ranks_.size());
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    const auto& [pulse, silent_beats, ready, idle_pulses] = ranks_[rank];
    std::string& text = texts[rank];
    if (silent_beats > usual_silence)
      text += fmt::format(" silent for {:.0f} s; before that", Metronome::seconds_in(silent_beats));
    if (!ready) text += " starting";
    if (ready && pulse.calls.empty()) text += " in no collective";
    if (pulse.kernel && pulse.kernel->seconds >= 1)
      text += fmt::format("\n    running {} for {:.0f} s", pulse.kernel->what, pulse.kernel->seconds);
    for (const std::string& call : pulse.calls) text += "\n    " + call;
  }
  return list_by_rank(texts);
}

}  // namespace troupe
