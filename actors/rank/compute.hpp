// Owns the compute stream, the activations and the stream that offloads them. It enqueues the model's tasks
// as their batch, weights and gradient memory arrive, and knows nothing of ZeRO.
#pragma once

#include <map>

#include "actors/rank/directory.hpp"
#include "actors/rank/lane.hpp"
#include "model/plan/executor.hpp"

namespace troupe {

class Compute {
 public:
  // `loss_scale` is in device memory. The optimizer changes it only while it holds the weights.
  // `transfers` may be null unless the plan offloads activations.
  Compute(const RankPlan& plan, const double* loss_scale, Device& device, Kernels& kernels, Stream& stream,
          Stream* transfers, const Directory& directory);

  int64_t activation_bytes() const {
    return arena_.view().bytes() + training_.lasting_bytes() + evaluation_.lasting_bytes() +
           (counting_ ? counting_->lasting_bytes() : 0) + (sampling_ ? sampling_->lasting_bytes() : 0);
  }

  int64_t offloaded_bytes() const { return training_.host_bytes(); }

  void on(const message::Round& round);
  void on(message::BatchReady batch);
  void on(message::Loan loan);
  void on(message::AdaptersLent lent);
  void on(message::CollectiveEnqueued enqueued);

 private:
  // What a round's micro-batches add up, in device memory. The tape's tallies lie right after this struct.
  struct Tally {
    double loss;
    kernel::IndexFault fault;
  };

  void advance();
  bool run(compute_lane::TakeBatch);
  bool run(compute_lane::Borrow borrow);
  bool run(compute_lane::Launch launch);
  bool run(compute_lane::Request request);
  bool run(compute_lane::Await await);
  bool run(compute_lane::GiveBack loan);
  bool run(compute_lane::ReleaseBatch);

  Executor& executor() {
    if (lane_.agenda().is_counting()) return *counting_;
    if (lane_.agenda().round().work == Command::Work::sample) return *sampling_;
    return lane_.agenda().round().is_forward_only() ? evaluation_ : training_;
  }
  Tally* round_tally() const;
  int64_t tally_bytes() const {
    return static_cast<int64_t>(sizeof(Tally)) + tally_count_ * size_of(DType::f64);
  }
  Pass pass_into(Tally* tally) const;
  std::optional<View> copy_scores(int64_t rows);

  const double* loss_scale_;
  const int64_t tally_count_;
  Stream& stream_;
  const Directory& directory_;
  Buffer arena_;
  Buffer tallies_;      // One for each round in flight.
  Buffer host_scores_;  // Room for each round in flight, if the objective yields any.
  Executor training_;
  Executor evaluation_;
  std::optional<Executor> counting_;
  std::optional<Executor> sampling_;

  Lane<compute_lane::Instruction> lane_;
  std::deque<message::BatchReady> batches_;  // The first is in use.
  std::deque<message::Loan> loans_;
  std::optional<message::AdaptersLent> adapters_;
  std::map<Ticket, Fences> collectives_;
};

}  // namespace troupe
