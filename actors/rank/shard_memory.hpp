// Where a rank's working weights and gradients lie, and the last use of each part.
#pragma once

#include "actors/rank/backend.hpp"
#include "model/plan/rank_plan.hpp"
#include "model/weights/weight_transfer.hpp"

namespace troupe {

struct Region {
  View memory;
  Fences fences;  // Of its last use.
};

// The part of a unit that this rank's optimizer updates. It may touch it from submission to update.
struct OptimizerShare {
  UnitSlice weights;  // The working ones.
  UnitSlice gradient;
  Range counted;  // See Sharding::counted.
  Range decayed;
  Range changing;  // All but the constants.
};

class ShardMemory {
 public:
  ShardMemory(const RankPlan& plan, Device& device);

  // A resident region is in host memory if the sharding offloads its kind.
  Region& region(Lent what, int unit, int buffer);
  // Of a region that holds all of the unit.
  View whole(Lent what, int unit, int buffer);
  UnitSlice resident_slice(Lent what, int unit) const;

  // What the optimizer works on. If state is offloaded and the resident is not, this is a mirror on the host.
  UnitSlice updated_slice(Lent what, int unit) const;

  // See Sharding::drain_elements.
  View drain_scratch() const { return drain_scratch_; }

  // Room for the segments of a unit in pure bf16.
  View segment_table(int unit) const { return segment_tables_[unit].memory; }

  // For setting up: everything that holds weights, and the optimizer's share of each trained unit.
  std::vector<UnitSlice> weights_to_load() const;
  std::vector<OptimizerShare> optimizer_shares() const;

  const MemoryUse& use() const { return use_; }

 private:
  struct Store {
    std::vector<Region> residents;  // By unit.
    std::vector<Region> mirrors;    // By unit, if there are any.
    std::vector<Region> buffers;
  };

  const Store& store(Lent what) const { return what == Lent::weights ? weights_ : gradients_; }

  const std::vector<Unit>& units_;
  const Sharding sharding_;
  std::vector<Buffer> buffers_;
  MemoryUse use_;
  Store weights_;
  Store gradients_;
  View drain_scratch_;
  std::vector<Region> segment_tables_;  // By unit.
};

}  // namespace troupe
