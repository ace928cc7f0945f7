// What ZeRO leaves with one rank of a unit's group, and where.
#pragma once

#include <map>
#include "comm/group.hpp"
#include "config/mesh.hpp"
#include "model/plan/parameters.hpp"

namespace troupe {

// What lies in host memory. Each level includes the one before.
enum class Offload { nothing, state, weights };

class Sharding {
 public:
  Sharding(int64_t zero_stage, Axis data, Axis tensor, Offload offload = Offload::nothing,
           Axis expert_data = {})
      : stage_(zero_stage),
        groups_{{GroupKind::data, data}, {GroupKind::expert_data, expert_data}},
        tensor_(tensor),
        offload_(offload) {}

  bool has_peers(GroupKind group) const { return groups_.at(group).size > 1; }
  bool has_tensor_peers() const { return tensor_.size > 1; }

  bool shards_state(const Unit& unit) const { return stage_of(unit) >= 1; }
  bool shards_gradients(const Unit& unit) const { return stage_of(unit) >= (unit.kind.pure ? 1 : 2); }
  bool shards_weights(const Unit& unit) const { return stage_of(unit) >= 3; }

  // Compute writes each micro-batch's gradient into an f32 buffer, where it is reduced before it is added to
  // the resident one.
  bool buffers_gradients(const Unit& unit) const { return unit.kind.pure || shards_gradients(unit); }

  bool offloads_state() const { return offload_ != Offload::nothing; }
  bool offloads_gradients() const { return offloads_state() && stage_ >= 2; }
  bool offloads_weights() const { return offload_ == Offload::weights; }

  // Gradient shards in host memory are added to on the device, this many elements at a time.
  int64_t drain_elements(std::span<const Unit> units) const {
    int64_t largest = 0;
    for (const Unit& unit : units) largest = std::max(largest, unit.kind.frozen() ? 0 : shard(unit).size());
    return offloads_gradients() ? std::min<int64_t>(largest, 8 << 20) : 0;
  }

  // Pads a unit until its shards are equal. NCCL's all-gather and reduce-scatter take no others.
  void pad(Unit& unit) const {
    if (unit.kind.frozen() ? shards_weights(unit) : shards_state(unit))
      unit.size = round_up(unit.size, axis_of(unit).size * Unit::grain);
  }

  Partition parts(const Unit& unit) const { return {unit.size, axis_of(unit).size, Unit::grain}; }
  Range shard(const Unit& unit) const { return parts(unit)[axis_of(unit).index]; }

  // The elements whose optimizer state, gradients and weights stay with this rank.
  Range state(const Unit& unit) const {
    return unit.kind.frozen() ? Range{} : shard_if(shards_state(unit), unit);
  }
  Range gradients(const Unit& unit) const {
    return unit.kind.frozen() ? Range{} : shard_if(shards_gradients(unit), unit);
  }
  Range weights(const Unit& unit) const { return shard_if(shards_weights(unit), unit); }

  // The elements that this rank counts in the gradient norm and writes to files. Over all ranks, every
  // element of the model is counted once.
  Range counted(const Unit& unit) const {
    return Range{tensor_.index == 0 ? 0 : unit.replicated.end, unit.size}.within(shard(unit));
  }

  // The collectives of the unit's group. `own` is this rank's shard.
  Collective gather(const Unit& unit, View own, View whole) const {
    return Collective::all_gather(own, whole, parts(unit));
  }
  Collective reduce(const Unit& unit, View whole, View own) const {
    return shards_state(unit) ? Collective::reduce_scatter(whole, own, parts(unit))
                              : Collective::all_reduce(whole);
  }

 private:
  // In a group of one there is nothing to shard, but buffers still let gradients and weights leave the
  // device.
  int64_t stage_of(const Unit& unit) const {
    if (has_peers(unit.kind.group) || offloads_weights()) return stage_;
    return std::min<int64_t>(stage_, offloads_state() ? 2 : 0);
  }

  Axis axis_of(const Unit& unit) const { return groups_.at(unit.kind.group); }
  Range shard_if(bool sharded, const Unit& unit) const { return sharded ? shard(unit) : Range{0, unit.size}; }

  int64_t stage_;
  std::map<GroupKind, Axis> groups_;  // The groups that units are sharded over.
  Axis tensor_;
  Offload offload_;
};

}  // namespace troupe
