// Owns the optimizer's state, the clipping and the loss scale, on a stream of its own. Offloaded state is
// measured and updated on a second stream, the host's, while the device still totals and decides.
#pragma once

#include "actors/rank/directory.hpp"
#include "actors/rank/lane.hpp"
#include "actors/rank/ledger.hpp"
#include "actors/rank/optimizer_state.hpp"

namespace troupe {

class Optimizer {
 public:
  struct Processor {
    Kernels& kernels;
    Stream& stream;
  };

  // `updater` is the host if state is offloaded, and otherwise the same as `decider`.
  Optimizer(const Settings& settings, const RankPlan& plan, const std::vector<OptimizerShare>& shares,
            const UpdateHistory& history, Device& device, Processor decider, Processor updater,
            const Directory& directory);

  // For setting up, before the first message.
  const OptimizerState& state() const { return state_; }
  const double* loss_scale() const { return &ledger().update()->loss_scale; }

  void on(const message::Round& round);
  void on(message::UnitSubmitted submitted);
  void on(message::LossReady loss);
  void on(message::CollectiveEnqueued enqueued);
  void on(message::Settled);
  void on(message::EmptySnapshot snapshot);
  void on(const message::Save& save);
  void on(message::StateReturned);

 private:
  void advance();
  bool run(optimizer_lane::Measure measure);
  bool run(optimizer_lane::Upload);
  bool run(optimizer_lane::TakeLoss);
  bool run(optimizer_lane::Total total);
  bool run(optimizer_lane::Prepare);
  bool run(optimizer_lane::Download);
  bool run(optimizer_lane::Update update);
  bool run(optimizer_lane::Report);

  // Starts to wait for the stream's work the first time, and returns true once that is finished.
  bool settle(Stream& stream);

  // Sends with a fence, or if state is offloaded, once the host has finished.
  template <class Recipient, class Message>
  void send_after_updates(const Recipient& recipient, Message message);

  KernelCall prepare_call(const message::Round& round) const;
  Ledger ledger() const { return {tape_, ledger_.view(), 0}; }
  Ledger host_ledger(int64_t place) const { return {tape_, host_ledgers_.view(), place}; }
  Ledger updater_ledger() const {
    return settings_.offloads_state() ? host_ledger(rounds_in_flight) : ledger();
  }
  std::array<KernelCall, 2> measure_calls(int unit) const;

  const Settings& settings_;
  const Tape& tape_;
  const Processor decider_;
  const Processor updater_;
  const Directory& directory_;
  OptimizerState state_;
  Buffer ledger_;        // Its sums are zero between rounds.
  Buffer host_ledgers_;  // One for each round in flight, then the one that offloaded updates use.

  Lane<optimizer_lane::Instruction> lane_;
  bool requested_ = false;
  bool settled_ = false;
  int64_t loans_ = 0;  // Of the state, to the checkpointer.
  BatchShape round_totals_;
  std::deque<message::UnitSubmitted> submitted_;
  std::deque<message::LossReady> losses_;
  std::deque<message::CollectiveEnqueued> enqueued_;
  std::deque<message::EmptySnapshot> snapshots_;
};

}  // namespace troupe
