// Owns the moments, the clipping and the update, on a stream of its own. In fp32 the master weights are the
// shard owner's working weights, on loan for each update.
#pragma once

#include "actors/rank/directory.hpp"
#include "actors/rank/lane.hpp"
#include "actors/rank/shard_owner.hpp"

namespace troupe {

class Optimizer {
 public:
  Optimizer(const Settings& settings, const Programs& programs, std::vector<OptimizerShare> shares,
            Device& device, Kernels& kernels, Stream& stream, const Directory& directory);

  int64_t state_bytes() const { return moments_.view().bytes(); }

  void on(const message::Round& round);
  void on(message::UnitSubmitted submitted);
  void on(message::LossReady loss);
  void on(message::CollectiveEnqueued enqueued);
  void on(message::Export);

 private:
  void advance();
  bool run(optimizer_lane::Measure measure);
  bool run(optimizer_lane::TakeLoss);
  bool run(optimizer_lane::Total total);
  bool run(optimizer_lane::Prepare);
  bool run(optimizer_lane::Update update);
  bool run(optimizer_lane::Report);

  bool has_moments() const { return settings_.optim != "sgd"; }
  View total(double kernel::StepTotals::*field) const;

  const Settings& settings_;
  const std::vector<OptimizerShare> shares_;
  Kernels& kernels_;
  Stream& stream_;
  const Directory& directory_;
  Buffer moments_;
  std::vector<View> unit_moments_;  // Two rows each.
  Buffer totals_;                   // A StepTotals, all zeros between rounds.
  Buffer host_totals_;              // One for each round in flight.
  Buffer state_;                    // An UpdateState.

  Lane<optimizer_lane::Instruction> lane_;
  bool requested_ = false;
  BatchShape round_totals_;
  std::deque<message::UnitSubmitted> submitted_;
  std::deque<message::LossReady> losses_;
  std::deque<message::CollectiveEnqueued> enqueued_;
};

}  // namespace troupe
