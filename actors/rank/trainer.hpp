// Carries out its driver's commands. It begins a round for each, hears how it ended, and decides when the
// rank is done.
#pragma once

#include <chrono>
#include <map>

#include "actors/rank/directory.hpp"
#include "actors/rank/lane.hpp"
#include "comm/control/rank_protocol.hpp"
#include "model/load_balance.hpp"
#include "model/plan/schedule.hpp"

namespace troupe {

// A training step's numbers are not finite. The supervisor knows its rows.
struct BadStep : Divergence {
  BadStep(int64_t number, const std::string& message) : Divergence("{}", message), step(number) {}
  int64_t step;
};

class Trainer {
 public:
  // Gets what there is to tell of rounds, saves and pausing.
  using OnRound = std::function<void(const control::Report&)>;
  // Gets null on success. Only its first call counts.
  using OnEnd = std::function<void(std::exception_ptr)>;

  Trainer(const Settings& settings, Driver& driver, const RankPlan& plan, Ticket hook_tickets,
          const control::Resumption& resumption, bool rows_are_fed, const Directory& directory,
          OnRound on_round, OnEnd on_end);

  // Once it has ended without an error: whether it wrote the model, and did not stop early.
  bool exported() const { return !driver_.has_commands_left(); }

  void on(message::Start);
  void on(const message::RoundDone& done);
  void on(message::Exported);
  void on(const control::Saved& saved);
  void on(control::Pause);
  void on(control::StopAfter stop);
  void on(control::AfterEvaluation order);
  void on(control::Fed fed);
  void on(const control::Scored& scored);
  void on(control::TakeSnapshot order);
  void on(control::TenantOrder order);
  void on(const message::Failure& failure);

 private:
  void check(const message::Round& round, const message::RoundDone& done, double loss) const;
  void begin_rounds();
  void begin(const Command& command);
  void choose_plans(message::Round& round);
  const Plan& plan_for(const Program& program, bool has_pass, Ending ending, bool reclaims_earlier);
  void report(const message::RoundDone& done, double loss, const LoadBalance& balance,
              const std::optional<Figures>& figures);
  std::optional<SaveId> save_after(const Command& command);
  void announce(const SaveId& save);
  void report_saves();
  void end_if_idle();

  const Settings& settings_;
  Driver& driver_;
  const RankPlan& plan_;
  const Ticket hook_tickets_;  // They follow those of each update.
  const Directory& directory_;
  const OnRound on_round_;
  const OnEnd on_end_;

  // By plan_for()'s arguments. Each is made when a command first needs it.
  std::map<std::tuple<const Program*, bool, Ending, bool>, Plan> other_plans_;
  std::optional<Plan> with_held_weights_;
  int64_t step_;                  // Of the last update begun.
  bool has_stale_units_ = false;  // No pass has begun since an offloaded update.
  bool has_gradient_ = false;
  control::StepDone step_so_far_;  // The sums over the rounds since the last update.
  double evaluation_seconds_ = 0;  // Likewise, since the last evaluation.
  UpdateHistory updates_;          // As of the last round that is done.
  std::optional<int64_t> rows_fed_;
  int64_t rounds_ = 0;
  std::optional<int64_t> round_limit_;
  bool stopping_ = false;   // The limit is final.
  bool finishing_ = false;  // At the limit, the driver is to wind the job up.
  bool ending_ = false;
  int64_t step_saved_;  // The last one from which the run could resume.
  std::optional<SaveId> snapshot_due_;
  std::optional<int64_t> last_snapshot_;  // The number of the one that is to follow the last round.
  int64_t saves_pending_ = 0;
  std::deque<control::Saved> saved_;  // Not yet reported.
  Ticket tickets_ = 0;
  std::deque<message::Round> in_flight_;
  std::chrono::steady_clock::time_point last_round_end_;
};

}  // namespace troupe
