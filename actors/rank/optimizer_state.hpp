// Owns the master weights and the moments, and says how the kernels update them. In fp32 and in pure bf16 the
// masters are the working weights themselves.
#pragma once

#include "actors/protocol.hpp"
#include "actors/rank/shard_memory.hpp"
#include "model/plan/state_layout.hpp"

namespace troupe {

class OptimizerState {
 public:
  // `device` is the one that updates. Offloaded state never crosses to a GPU, and so is not pinned.
  OptimizerState(const Settings& settings, const std::vector<Unit>& units,
                 const std::vector<OptimizerShare>& shares, Device& device, Stream& stream);

  int units() const { return static_cast<int>(units_.size()); }
  int64_t bytes() const { return memory_.view().bytes(); }

  // The state that this rank must load. That excludes masters that are the working weights.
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
    StateLayout layout;
    UnitSlice masters;

    void add_slices(int64_t moment, Range range, std::vector<UnitSlice>& slices) const;
  };

  std::vector<StateSlices> states(bool counted) const;

  const Settings& settings_;
  Buffer memory_;
  std::vector<UnitState> units_;
};

}  // namespace troupe
