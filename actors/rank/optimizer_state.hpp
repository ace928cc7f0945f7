// Owns the master weights and the moments, and says how the kernels update them. In fp32 the masters are the
// working weights themselves.
#pragma once

#include "actors/protocol.hpp"
#include "actors/rank/shard_memory.hpp"

namespace troupe {

class OptimizerState {
 public:
  // `device` is the one that updates. Offloaded state never crosses to a GPU, and so is not pinned.
  OptimizerState(const Settings& settings, const std::vector<OptimizerShare>& shares, Device& device);

  int units() const { return static_cast<int>(units_.size()); }
  int64_t bytes() const { return memory_.view().bytes(); }

  // The state that this rank must load. In fp32 that excludes the masters.
  std::vector<StateSlices> own_states() const;
  // The part of the state that this rank writes to files.
  std::vector<StateSlices> counted_states() const;

  const UnitSlice& gradient(int unit) const { return units_[unit].share.gradient; }
  View counted_gradient(int unit) const;

  // `decision` must lie in the same kind of memory as the state.
  KernelCall update_call(int unit, const kernel::UpdateState* decision) const;

 private:
  struct UnitState {
    OptimizerShare share;
    UnitSlice masters;
    View moments;  // One row for each moment.
  };

  std::vector<StateSlices> states(bool counted) const;

  const Settings& settings_;
  Buffer memory_;
  std::vector<UnitState> units_;
};

}  // namespace troupe
