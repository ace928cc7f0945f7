// Owns the optimizer's state, the clipping and the loss scale, on a stream of its own. With offloading, norms
// and updates run on a second, host stream; the device still sums the totals and decides to clip or skip.
#pragma once

#include "actors/rank/directory.hpp"
#include "actors/rank/lane.hpp"
#include "actors/rank/optimizer_state.hpp"
#include "actors/rank/step_totals_buffer.hpp"

namespace troupe {

class Optimizer {
 public:
  struct Processor {
    Device& device;
    Kernels& kernels;
    Stream& stream;
  };

  // `updater` is the host if state is offloaded, and otherwise the same as `decider`.
  Optimizer(const Settings& settings, const RankPlan& plan, const std::vector<OptimizerShare>& shares,
            const UpdateHistory& history, Processor decider, Processor updater, const Directory& directory);

  // For setting up, before the first message.
  const OptimizerState& state() const { return state_; }
  const double* loss_scale() const { return &totals_buffer().update()->loss_scale; }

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

  // The first call starts to wait for the stream's work. Returns true once that work is finished.
  bool settle(Stream& stream);

  // Sends the message at once with a fence or, if state is offloaded, once the host has finished.
  template <class Recipient, class Message>
  void send_after_updates(const Recipient& recipient, Message message);

  void copy_gradient(const UnitSlice& to, View staging);
  KernelCall prepare_call(const message::Round& round) const;
  StepTotalsBuffer totals_buffer() const { return {tape_, totals_buffer_.view(), 0}; }
  StepTotalsBuffer host_totals(int64_t place) const { return {tape_, host_totals_.view(), place}; }
  StepTotalsBuffer updater_totals() const {
    return settings_.offloads_state() ? host_totals(rounds_in_flight) : totals_buffer();
  }
  KernelCall measure_call(int unit) const;

  const Settings& settings_;
  const Tape& tape_;
  const Processor decider_;
  const Processor updater_;
  const Directory& directory_;
  OptimizerState state_;
  Buffer totals_buffer_;  // Its sums are zero between rounds.
  Buffer host_totals_;    // One for each round in flight, then the one that offloaded updates use.

  Lane<optimizer_lane::Instruction> lane_;
  bool requested_ = false;
  bool settled_ = false;
  int64_t loans_ = 0;  // Loans of the state that the checkpointer has yet to return.
  BatchShape round_totals_;
  std::optional<View> scores_;
  std::deque<message::UnitSubmitted> submitted_;
  std::deque<message::LossReady> losses_;
  std::deque<message::CollectiveEnqueued> enqueued_;
  std::deque<message::EmptySnapshot> snapshots_;
};

}  // namespace troupe
