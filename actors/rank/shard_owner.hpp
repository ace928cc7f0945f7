// Owns the working weights and the gradients, and is the only actor that knows the ZeRO stage. It lends
// whole units to compute and shards to the optimizer, and has them gathered, reduced and moved to and from
// the host in between.
#pragma once

#include "actors/rank/directory.hpp"
#include "actors/rank/lane.hpp"
#include "actors/rank/shard_memory.hpp"

namespace troupe {

class ShardOwner {
 public:
  // Weights come from the host on a stream of their own, so that they never queue behind gradients.
  ShardOwner(const RankPlan& plan, Device& device, Kernels& kernels, Stream& stream, Stream& upload_stream,
             const Directory& directory);

  // For setting up, before the first message.
  const ShardMemory& memory() const { return memory_; }

  void on(const message::Round& round);
  void on(message::LoanReturned returned);
  void on(message::CollectiveEnqueued enqueued);
  void on(message::UnitUpdated updated);

 private:
  void advance();
  bool run(shard_lane::Fetch fetch);
  bool run(shard_lane::Gather gather);
  bool run(shard_lane::Lend loan);
  bool run(shard_lane::Recall loan);
  bool run(shard_lane::SumReplicas sum);
  bool run(shard_lane::Reduce reduce);
  bool run(shard_lane::Drain drain);
  bool run(shard_lane::Submit submit);
  bool run(shard_lane::Reclaim reclaim);

  void add_to_host(View part, View sum);
  void add_rounded(int unit, View part, View sum);

  // The first call requests the collective. Returns true once the collective is enqueued.
  bool communicate(GroupKind group, Ticket ticket, const Collective& call,
                   std::initializer_list<Region*> regions);

  const std::vector<Unit>& units_;
  const Sharding sharding_;
  const int64_t seed_;
  Kernels& kernels_;
  Stream& stream_;
  Stream& upload_stream_;
  const Directory& directory_;
  ShardMemory memory_;

  Lane<shard_lane::Instruction> lane_;
  bool requested_ = false;
  std::vector<int64_t> micro_batches_;  // By unit: those that its gradient holds, which may span rounds.
  std::deque<message::LoanReturned> returned_;
  std::deque<message::CollectiveEnqueued> enqueued_;
  std::deque<message::UnitUpdated> updated_;
};

}  // namespace troupe
