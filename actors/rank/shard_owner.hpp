// Owns the working weights and the gradients, and is the only actor that knows the ZeRO stage. It lends
// whole units to compute and shards to the optimizer, and has them gathered and reduced in between.
#pragma once

#include "actors/rank/directory.hpp"
#include "actors/rank/lane.hpp"

namespace troupe {

// The part of a unit that this rank's optimizer updates. It may touch it from submission to update.
struct OptimizerShare {
  UnitSlice weights;  // The working ones.
  UnitSlice gradient;
  Range counted;  // See Sharding::counted.
  Range decayed;
};

class ShardOwner {
 public:
  ShardOwner(const Programs& programs, const Sharding& sharding, Device& device, Kernels& kernels,
             Stream& stream, const Directory& directory);

  // For setting up, before the first message.
  std::vector<UnitSlice> resident_weights() const;
  std::vector<OptimizerShare> optimizer_shares() const;
  int64_t resident_bytes(Lent what) const;
  int64_t slot_bytes() const;

  void on(const message::Round& round);
  void on(message::LoanReturned returned);
  void on(message::CollectiveEnqueued enqueued);
  void on(message::UnitUpdated updated);

 private:
  struct Region {
    View memory;
    Fences fences;  // Of its last use.
  };

  // The weights or the gradients. A gradient region is all zeros when it holds nothing.
  struct Store {
    Buffer resident_memory;
    Buffer slot_memory;
    std::vector<Region> residents;  // By unit.
    std::vector<Region> slots;
  };

  void advance();
  bool run(shard_lane::Gather gather);
  bool run(shard_lane::Lend loan);
  bool run(shard_lane::Recall loan);
  bool run(shard_lane::SumReplicas sum);
  bool run(shard_lane::Reduce reduce);
  bool run(shard_lane::Drain drain);
  bool run(shard_lane::Submit submit);
  bool run(shard_lane::Reclaim reclaim);

  // Requests the call the first time, and returns true once it is enqueued.
  bool communicate(GroupKind group, Ticket ticket, const Collective& call,
                   std::initializer_list<Region*> regions);

  Region& region(Lent what, int unit, int slot);
  View whole(const Region& region, int unit) const { return region.memory.elements({0, units_[unit].size}); }
  UnitSlice resident_slice(Lent what, int unit) const;

  const std::vector<Unit>& units_;
  const Sharding sharding_;
  Kernels& kernels_;
  Stream& stream_;
  const Directory& directory_;
  Store weights_;
  Store gradients_;

  Lane<shard_lane::Instruction> lane_;
  bool requested_ = false;
  std::deque<message::LoanReturned> returned_;
  std::deque<message::CollectiveEnqueued> enqueued_;
  std::deque<message::UnitUpdated> updated_;
};

}  // namespace troupe
