// Owns the master weights, the moments, the clipping and the loss scale, on a stream of its own. In fp32 the
// masters are the shard owner's working weights, on loan for each update.
#pragma once

#include "actors/rank/directory.hpp"
#include "actors/rank/lane.hpp"
#include "actors/rank/shard_owner.hpp"

namespace troupe {

class Optimizer {
 public:
  Optimizer(const Settings& settings, const Programs& programs, const std::vector<OptimizerShare>& shares,
            Device& device, Kernels& kernels, Stream& stream, const Directory& directory);

  // For setting up, before the first message. There are no masters of its own in fp32.
  std::vector<UnitSlice> own_masters() const;
  const double* loss_scale() const { return &ledger()->update.loss_scale; }
  int64_t state_bytes() const { return state_.view().bytes(); }

  void on(const message::Round& round);
  void on(message::UnitSubmitted submitted);
  void on(message::LossReady loss);
  void on(message::CollectiveEnqueued enqueued);
  void on(message::Export);

 private:
  // What a round comes to. The device has one, whose totals are zero between rounds, and the host gets
  // copies.
  struct Ledger {
    kernel::StepTotals totals;
    kernel::UpdateState update;
    kernel::IndexFault fault;
  };

  struct UnitState {
    OptimizerShare share;
    UnitSlice masters;
    View moments;  // Two rows.
  };

  void advance();
  bool run(optimizer_lane::Measure measure);
  bool run(optimizer_lane::TakeLoss);
  bool run(optimizer_lane::Total total);
  bool run(optimizer_lane::Prepare);
  bool run(optimizer_lane::Update update);
  bool run(optimizer_lane::Report);

  KernelCall measure_call(const UnitState& unit) const;
  KernelCall prepare_call(const message::Round& round) const;
  KernelCall update_call(const UnitState& unit) const;

  bool has_moments() const { return settings_.optim != "sgd"; }
  bool has_own_masters() const { return settings_.dtype() != DType::f32; }
  Ledger* ledger() const { return ledger_.view().as<Ledger>(); }
  View totals() const;

  const Settings& settings_;
  Kernels& kernels_;
  Stream& stream_;
  const Directory& directory_;
  Buffer state_;
  std::vector<UnitState> units_;
  Buffer ledger_;
  Buffer host_ledgers_;  // One for each round in flight.

  Lane<optimizer_lane::Instruction> lane_;
  bool requested_ = false;
  BatchShape round_totals_;
  std::deque<message::UnitSubmitted> submitted_;
  std::deque<message::LossReady> losses_;
  std::deque<message::CollectiveEnqueued> enqueued_;
};

}  // namespace troupe
