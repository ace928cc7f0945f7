// Keeps each rank's latest pulse, so that a stall can be told with what every rank was doing.
#pragma once

#include <chrono>
#include <optional>

#include "comm/control.hpp"

namespace troupe {

class Watchdog {
 public:
  Watchdog(int64_t ranks, int64_t seconds_allowed) : ranks_(ranks), seconds_allowed_(seconds_allowed) {}

  // If the rank has waited too long in a collective, returns the account of all ranks.
  std::optional<std::string> hear(int64_t rank, const control::Pulse& pulse);

 private:
  using Clock = std::chrono::steady_clock;

  struct Heard {
    control::Pulse pulse;
    Clock::time_point when;
  };

  std::string account_of(int64_t rank) const;

  std::vector<std::optional<Heard>> ranks_;
  const int64_t seconds_allowed_;
};

}  // namespace troupe
