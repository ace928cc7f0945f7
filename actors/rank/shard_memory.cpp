#include "actors/rank/shard_memory.hpp"

#include <numeric>

namespace troupe {

ShardMemory::ShardMemory(const RankPlan& plan, Device& device)
    : units_(plan.units()), sharding_(plan.sharding) {
  const auto allocate = [&](int64_t MemoryUse::*kind, DType dtype, const std::vector<int64_t>& sizes,
                            std::string_view purpose) {
    const Memory memory = kind == &MemoryUse::offloaded ? Memory::host : Memory::device;
    const View all = buffers_
                         .emplace_back(device.allocate(
                             memory, dtype, std::accumulate(sizes.begin(), sizes.end(), int64_t{0}), purpose))
                         .view();
    use_.*kind += all.bytes();
    std::vector<Region> regions(sizes.size());
    for (int64_t index = 0; index < std::ssize(sizes); ++index)
      regions[index].memory = all.elements(run_of(sizes, index));
    return regions;
  };
  const auto sizes_by = [&](Range (Sharding::*share)(const Unit&) const) {
    std::vector<int64_t> sizes(units_.size());
    for (size_t unit = 0; unit < sizes.size(); ++unit) sizes[unit] = (sharding_.*share)(units_[unit]).size();
    return sizes;
  };
  const DType working = plan.training.tape.dtype;
  weights_.residents = allocate(sharding_.offloads_weights() ? &MemoryUse::offloaded : &MemoryUse::weights,
                                working, sizes_by(&Sharding::weights), "weights");
  gradients_.residents =
      allocate(sharding_.offloads_gradients() ? &MemoryUse::offloaded : &MemoryUse::gradients, DType::f32,
               sizes_by(&Sharding::gradients), "gradients");
  weights_.slots = allocate(&MemoryUse::slots, working, plan.weight_slots(), "gathered weights");
  gradients_.slots =
      allocate(&MemoryUse::slots, DType::f32, plan.training.last.slots.gradients, "unreduced gradients");
  if (!sharding_.offloads_state()) return;
  if (!sharding_.offloads_weights())
    weights_.mirrors =
        allocate(&MemoryUse::offloaded, working, sizes_by(&Sharding::state), "updated weights");
  if (sharding_.offloads_gradients()) {
    drain_scratch_ =
        allocate(&MemoryUse::slots, DType::f32, {sharding_.drain_elements(units_)}, "adding gradients")[0]
            .memory;
  } else {
    gradients_.mirrors =
        allocate(&MemoryUse::offloaded, DType::f32, sizes_by(&Sharding::state), "offloaded gradients");
  }
}

Region& ShardMemory::region(Lent what, int unit, int slot) {
  Store& kept = what == Lent::weights ? weights_ : gradients_;
  return slot == resident ? kept.residents[unit] : kept.slots[slot];
}

UnitSlice ShardMemory::resident_slice(Lent what, int unit) const {
  const Range elements =
      what == Lent::weights ? sharding_.weights(units_[unit]) : sharding_.gradients(units_[unit]);
  return {unit, elements, store(what).residents[unit].memory};
}

UnitSlice ShardMemory::updated_slice(Lent what, int unit) const {
  const Range state = sharding_.state(units_[unit]);
  if (store(what).mirrors.empty()) return resident_slice(what, unit).part(state);
  return {unit, state, store(what).mirrors[unit].memory};
}

std::vector<UnitSlice> ShardMemory::weights_to_load() const {
  std::vector<UnitSlice> slices;
  for (int unit = 0; unit < std::ssize(units_); ++unit) {
    slices.push_back(resident_slice(Lent::weights, unit));
    if (!weights_.mirrors.empty() && !units_[unit].frozen)
      slices.push_back(updated_slice(Lent::weights, unit));
  }
  return slices;
}

std::vector<OptimizerShare> ShardMemory::optimizer_shares() const {
  std::vector<OptimizerShare> shares;
  for (int unit = 0; unit < std::ssize(units_) && !units_[unit].frozen; ++unit) {
    shares.push_back({updated_slice(Lent::weights, unit), updated_slice(Lent::gradient, unit),
                      sharding_.counted(units_[unit]),
                      units_[unit].decayed.within(sharding_.state(units_[unit]))});
  }
  return shares;
}

}  // namespace troupe
