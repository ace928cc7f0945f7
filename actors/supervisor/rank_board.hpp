// Turns the reports of one attempt's ranks into a status for each. It is for display only.
#pragma once

#include <vector>

#include "comm/control/rank_protocol.hpp"
#include "job/rank_status.hpp"

namespace troupe {

class RankBoard {
 public:
  void add(RankStatus status) { rows_.push_back({std::move(status)}); }

  void hear(int64_t rank, const control::Report& report) {
    Row& row = rows_.at(rank);
    row.silent_beats = 0;
    if (const auto* memory = std::get_if<control::Ready>(&report)) {
      row.status.state = "training";
      row.status.memory_bytes = memory->on_device() + memory->offloaded;
    }
    if (const auto* pulse = std::get_if<control::Pulse>(&report); pulse != nullptr && !pulse->calls.empty())
      row.status.activity = pulse->calls.back();
    if (std::holds_alternative<control::Paused>(report)) row.status.state = "stopping";
    if (std::holds_alternative<control::Finished>(report)) row.status.state = "finished";
    if (std::holds_alternative<control::Failed>(report)) note_failure(rank);
  }

  RankStatus& status(int64_t rank) { return rows_.at(rank).status; }

  void note_failure(int64_t rank) { rows_.at(rank).status.state = "failed"; }

  void beat() {
    for (Row& row : rows_) ++row.silent_beats;
  }

  std::vector<RankStatus> statuses() const {
    constexpr int64_t long_silence = 6;
    std::vector<RankStatus> all;
    for (const auto& [status, silent_beats] : rows_) {
      all.push_back(status);
      if (silent_beats > long_silence && status.state != "failed") all.back().state = "silent";
    }
    return all;
  }

 private:
  struct Row {
    RankStatus status;
    int64_t silent_beats = 0;
  };

  std::vector<Row> rows_;
};

}  // namespace troupe
