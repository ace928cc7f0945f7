// How one rank of a running job is doing, for people to look at.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace troupe {

struct RankStatus {
  int64_t rank = 0;
  std::string state = "starting";  // Or training, stopping, finished, failed or silent.
  int64_t pid = 0;                 // 0 on another machine.
  std::string device = "cpu";      // Or a GPU's id.
  int64_t memory_bytes = 0;
  std::string activity;  // Its latest collective.
  std::string host;
  std::optional<double> slowdown;  // Of a straggler: its time for the same work, over its peers'.
};

}  // namespace troupe
