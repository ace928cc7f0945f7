// Owns the step number. It begins each round, hears how it ended, and decides when the rank is done.
#pragma once

#include <chrono>

#include "actors/rank/directory.hpp"
#include "actors/rank/lane.hpp"
#include "comm/control.hpp"
#include "config/rate_schedule.hpp"
#include "config/timetable.hpp"

namespace troupe {

// The numbers went wrong, which every rank finds at the same step and is no one rank's fault.
class Divergence : public RunError {
 public:
  using RunError::RunError;
};

class Trainer {
 public:
  // Called after each round with a StepDone or an EvaluationDone.
  using OnRound = std::function<void(const control::Report&)>;
  // Gets null on success. Only its first call counts.
  using OnEnd = std::function<void(std::exception_ptr)>;

  Trainer(const Settings& settings, const Timetable& timetable, const RankPlan& plan, Ticket hook_tickets,
          const Directory& directory, OnRound on_round, OnEnd on_end);

  void on(message::Start);
  void on(const message::RoundDone& done);
  void on(message::Exported);
  void on(const message::Failure& failure);

 private:
  void check(const message::Round& round, const message::RoundDone& done, double loss) const;
  void begin_rounds();
  void begin(bool training, const Deal& deal);

  const Settings& settings_;
  const Timetable& timetable_;
  const RateSchedule rate_;
  const RankPlan& plan_;
  const Ticket hook_tickets_;  // They follow those of each training step.
  const Directory& directory_;
  const OnRound on_round_;
  const OnEnd on_end_;

  int64_t step_ = 0;  // The last one begun.
  bool evaluation_due_;
  int64_t updates_ = 0;  // Known to have been made.
  int64_t rounds_ = 0;
  Ticket tickets_ = 0;
  std::deque<message::Round> in_flight_;
  std::chrono::steady_clock::time_point last_round_end_;
};

}  // namespace troupe
