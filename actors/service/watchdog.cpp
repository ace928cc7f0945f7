#include "actors/service/watchdog.hpp"

#include <fmt/format.h>

#include "core/metronome.hpp"

namespace troupe {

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
    for (const std::string& call : pulse.calls) text += "\n    " + call;
  }
  return text;
}

}  // namespace troupe
