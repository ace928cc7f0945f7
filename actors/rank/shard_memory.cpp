#include "actors/rank/shard_memory.hpp"

#include "core/error.hpp"
#include "model/plan/state_layout.hpp"

namespace troupe {
namespace {

DType resident_type_of(Lent what, const Unit& unit) {
  return what == Lent::weights ? unit.kind.storage : unit.kind.state_type();
}

}  // namespace

ShardMemory::ShardMemory(const RankPlan& plan, Device& device)
    : units_(plan.units()), sharding_(plan.sharding) {
  // The regions lie one after the other. Each is given as a view without memory.
  const auto allocate = [&](int64_t MemoryUse::*kind, const std::vector<View>& shapes,
                            std::string_view purpose) {
    const Memory memory = kind == &MemoryUse::offloaded ? Memory::host : Memory::device;
    int64_t bytes = 0;
    for (const View& shape : shapes) bytes += shape.bytes();
    const View all = buffers_.emplace_back(device.allocate(memory, DType::u8, bytes, purpose)).view();
    use_.*kind += bytes;
    std::vector<Region> regions(shapes.size());
    for (int64_t index = 0, start = 0; index < std::ssize(shapes); start += shapes[index++].bytes())
      regions[index].memory = View::vector(all.at(start), shapes[index].dtype, shapes[index].size());
    return regions;
  };
  const auto by_unit = [&](Lent what, Range (Sharding::*share)(const Unit&) const) {
    std::vector<View> shapes(units_.size());
    for (size_t unit = 0; unit < shapes.size(); ++unit)
      shapes[unit] = View::vector(nullptr, resident_type_of(what, units_[unit]),
                                  (sharding_.*share)(units_[unit]).size());
    return shapes;
  };
  const auto of_sizes = [](DType dtype, const std::vector<int64_t>& sizes) {
    std::vector<View> shapes(sizes.size());
    for (size_t index = 0; index < shapes.size(); ++index)
      shapes[index] = View::vector(nullptr, dtype, sizes[index]);
    return shapes;
  };
  weights_.residents = allocate(sharding_.offloads_weights() ? &MemoryUse::offloaded : &MemoryUse::weights,
                                by_unit(Lent::weights, &Sharding::weights), "weights");
  gradients_.residents =
      allocate(sharding_.offloads_gradients() ? &MemoryUse::offloaded : &MemoryUse::gradients,
               by_unit(Lent::gradient, &Sharding::gradients), "gradients");
  weights_.buffers =
      allocate(&MemoryUse::buffers, of_sizes(DType::u8, plan.weight_buffers()), "gathered weights");
  gradients_.buffers = allocate(
      &MemoryUse::buffers, of_sizes(DType::f32, plan.training.last.buffers.gradients), "unreduced gradients");
  std::vector<View> tables;
  for (const Unit& unit : plan.trained_units())
    tables.push_back(unit.kind.pure ? table_for(unit.segments) : View{});
  segment_tables_ = allocate(&MemoryUse::buffers, tables, "tables of segments");
  if (!sharding_.offloads_state()) return;
  if (!sharding_.offloads_weights())
    weights_.mirrors =
        allocate(&MemoryUse::offloaded, by_unit(Lent::weights, &Sharding::state), "updated weights");
  if (sharding_.offloads_gradients()) {
    drain_scratch_ = allocate(&MemoryUse::buffers, of_sizes(DType::f32, {sharding_.drain_elements(units_)}),
                              "adding gradients")[0]
                         .memory;
  } else {
    gradients_.mirrors =
        allocate(&MemoryUse::offloaded, by_unit(Lent::gradient, &Sharding::state), "offloaded gradients");
  }
}

View ShardMemory::whole(Lent what, int unit, int buffer) {
  const View memory = region(what, unit, buffer).memory;
  const DType dtype = what == Lent::weights ? units_[unit].kind.storage : memory.dtype;
  const View view = View::vector(memory.data, dtype, units_[unit].size);
  TROUPE_ASSERT(view.bytes() <= memory.bytes());
  return view;
}

Region& ShardMemory::region(Lent what, int unit, int buffer) {
  Store& kept = what == Lent::weights ? weights_ : gradients_;
  return buffer == resident ? kept.residents[unit] : kept.buffers[buffer];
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
    if (!weights_.mirrors.empty() && !units_[unit].kind.frozen())
      slices.push_back(updated_slice(Lent::weights, unit));
  }
  return slices;
}

std::vector<OptimizerShare> ShardMemory::optimizer_shares() const {
  std::vector<OptimizerShare> shares;
  for (int unit = 0; unit < std::ssize(units_) && !units_[unit].kind.frozen(); ++unit) {
    shares.push_back(
        {updated_slice(Lent::weights, unit), updated_slice(Lent::gradient, unit),
         sharding_.counted(units_[unit]), units_[unit].decayed.within(sharding_.state(units_[unit])),
         Range{units_[unit].constants, units_[unit].size}.within(sharding_.state(units_[unit]))});
  }
  return shares;
}

}  // namespace troupe
