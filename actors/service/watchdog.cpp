#include "actors/service/watchdog.hpp"

#include <fmt/format.h>

#include "core/metronome.hpp"

namespace troupe {

std::optional<std::string> Watchdog::hear(int64_t rank, const control::Pulse& pulse) {
  ranks_.at(rank) = {pulse, Clock::now()};
  if (pulse.seconds_waited <= static_cast<double>(seconds_allowed_)) return std::nullopt;
  std::string text = fmt::format(
      "rank {} has waited in a collective for more than ddp_timeout, {} s. Each rank's recent calls:", rank,
      seconds_allowed_);
  for (int64_t other = 0; other < std::ssize(ranks_); ++other) text += account_of(other);
  return text;
}

std::string Watchdog::account_of(int64_t rank) const {
  if (!ranks_[rank]) return fmt::format("\n  rank {}: silent since it started", rank);
  const auto& [pulse, when] = *ranks_[rank];
  const std::chrono::duration<double> age = Clock::now() - when;
  std::string text = fmt::format(
      "\n  rank {}:{}", rank,
      age > 2 * Metronome::interval ? fmt::format(" silent for {:.0f} s; before that", age.count()) : "");
  for (const std::string& call : pulse.calls) text += "\n    " + call;
  return text;
}

}  // namespace troupe
