// Owns the master weights and the moments, and says how the kernels update them. In fp32 the masters are the
// working weights themselves.
#pragma once

#include "actors/rank/shard_memory.hpp"

namespace troupe {

class OptimizerState {
 public:
  OptimizerState(const Settings& settings, const std::vector<OptimizerShare>& shares, Device& device);

  int units() const { return static_cast<int>(units_.size()); }
  int64_t bytes() const { return memory_.view().bytes(); }

  // Those that must be loaded, of which there are none in fp32; and those that this rank writes to files.
  std::vector<UnitSlice> own_masters() const;
  std::vector<UnitSlice> counted_masters() const;

  const UnitSlice& gradient(int unit) const { return units_[unit].share.gradient; }

  // The pointers lie in the same kind of memory as the state.
  KernelCall measure_call(int unit, double* squared_norm) const;
  KernelCall update_call(int unit, const kernel::UpdateState* decision) const;

 private:
  struct UnitState {
    OptimizerShare share;
    UnitSlice masters;
    View moments;  // Two rows.
  };

  const Settings& settings_;
  Buffer memory_;
  std::vector<UnitState> units_;
};

}  // namespace troupe
