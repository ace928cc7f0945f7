// Decides when a job's ranks copy their state to host memory, and knows where the last whole copy lies.
#pragma once

#include <chrono>
#include <set>

#include "comm/control/machine_protocol.hpp"
#include "job/output/history.hpp"
#include "job/output/objective_state.hpp"

namespace troupe {

// All that a checkpoint of this step would hold.
struct Snapshot {
  int64_t step = 0;
  machines::SnapshotPlace place;
  UpdateHistory updates;
  History history;
  ObjectiveState objective;
  std::vector<SavedPiece> pieces;
  std::vector<std::vector<int64_t>> holders;  // By writer: the machines that have its part.

  // The writers whose parts each machine is to supply. Nothing if a part is lost.
  std::optional<std::map<int64_t, std::vector<int64_t>>> sources() const;
};

class SnapshotKeeper {
 public:
  using Clock = std::chrono::steady_clock;
  using Tell = std::function<void(int64_t machine, const machines::Order&)>;

  // Snapshots take at most one part in this many of a job's time.
  static constexpr double thrift = 50;

  // `bytes` is the size of the state on one machine, from which the cost of the first snapshot is guessed.
  SnapshotKeeper(const StepSchedule& schedule, double least_seconds, int64_t bytes, Tell tell,
                 spdlog::logger& log, std::function<Clock::time_point()> now = Clock::now);

  // `offers` are those of the machines that the attempt may use.
  void begin_attempt(const machines::StartRanks& start, const std::map<int64_t, machines::Offer>& offers);

  // Orders a snapshot if one is due.
  void note_step(const control::StepDone& step);

  // Gives up a snapshot under way, and orders no more in this attempt.
  void suspend();
  // Awaits a new one, and returns its number. After suspend(), that is for one that follows the ranks' last
  // round.
  int64_t begin_next();
  // Where the next one will go.
  machines::SnapshotPlace next_place() const;

  void hear(const control::Saving& saving, const History& history, const ObjectiveState& objective);
  void hear(const control::Saved& saved);
  void hear(int64_t machine, const machines::SnapshotMoved& copied);
  void note_lost(int64_t machine);

  // The last whole one, unless a part of it is lost. Null if there is none.
  const Snapshot* newest() const { return newest_ && newest_->sources() ? &*newest_ : nullptr; }
  void forget() { newest_.reset(); }

 private:
  struct Copy {
    int64_t from = 0;
    int64_t to = 0;
  };

  struct Pending {
    int64_t number = 0;
    std::optional<Snapshot> snapshot;  // From rank 0's Saving on.
    std::vector<SavedPiece> pieces;
    int64_t ranks_done = 0;
    std::string error;
    double seconds = 0;  // That it has cost.
    bool is_copying = false;
    std::vector<Copy> copies;  // Under way.
    Clock::time_point copies_begun;
  };

  void advance();
  void give_up();
  void order_copies();
  void commit();
  void wait_for(double seconds);
  void warn_once(const std::string& what, const std::string& reason);

  const StepSchedule& schedule_;
  const double least_seconds_;
  const Tell tell_;
  spdlog::logger& log_;
  const std::function<Clock::time_point()> now_;

  machines::StartRanks start_;
  std::map<int64_t, machines::Offer> offers_;  // Of the machines that have ranks.
  bool is_active_ = false;
  int64_t numbers_ = 0;
  double interval_;
  double notice_ = 0.02;  // The seconds by which an order goes ahead of its step.
  std::optional<Clock::time_point> due_;
  std::optional<Pending> pending_;
  std::optional<Snapshot> newest_;
  std::set<std::string> warnings_;
};

}  // namespace troupe
