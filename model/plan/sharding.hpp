// What ZeRO leaves with one rank of a data group, and where.
#pragma once

#include "comm/group.hpp"
#include "config/mesh.hpp"
#include "model/plan/parameters.hpp"

namespace troupe {

// What lies in host memory. Each level includes the one before.
enum class Offload { nothing, state, weights };

class Sharding {
 public:
  // With one rank there is nothing to shard, but slots still let gradients and weights leave the device.
  Sharding(int64_t zero_stage, Axis data, Axis tensor, Offload offload = Offload::nothing)
      : stage_(zero_stage), data_(data), tensor_(tensor), offload_(offload) {
    if (data.size == 1 && !offloads_weights()) stage_ = std::min<int64_t>(stage_, offloads_state() ? 2 : 0);
  }

  bool has_data_peers() const { return data_.size > 1; }
  bool has_tensor_peers() const { return tensor_.size > 1; }

  bool shards_state() const { return stage_ >= 1; }
  bool shards_gradients() const { return stage_ >= 2; }
  bool shards_weights() const { return stage_ >= 3; }

  bool offloads_state() const { return offload_ != Offload::nothing; }
  bool offloads_gradients() const { return offloads_state() && shards_gradients(); }
  bool offloads_weights() const { return offload_ == Offload::weights; }

  // Gradient shards in host memory are added to on the device, this many elements at a time.
  int64_t drain_elements(std::span<const Unit> units) const {
    int64_t largest = 0;
    for (const Unit& unit : units) largest = std::max(largest, unit.frozen ? 0 : shard(unit).size());
    return offloads_gradients() ? std::min<int64_t>(largest, 8 << 20) : 0;
  }

  Partition parts(const Unit& unit) const { return {unit.size, data_.size, Unit::grain}; }
  Range shard(const Unit& unit) const { return parts(unit)[data_.index]; }

  // The elements whose optimizer state, gradients and weights stay with this rank.
  Range state(const Unit& unit) const { return unit.frozen ? Range{} : shard_if(shards_state(), unit); }
  Range gradients(const Unit& unit) const {
    return unit.frozen ? Range{} : shard_if(shards_gradients(), unit);
  }
  Range weights(const Unit& unit) const { return shard_if(shards_weights(), unit); }

  // The elements that this rank answers for in the gradient norm and in files. Over all ranks, every
  // element of the model is counted once.
  Range counted(const Unit& unit) const {
    return Range{tensor_.index == 0 ? 0 : unit.replicated.end, unit.size}.within(shard(unit));
  }

  // The data group's collectives. `own` is this rank's shard.
  Collective gather(const Unit& unit, View own, View whole) const {
    return Collective::all_gather(own, whole, parts(unit));
  }
  Collective reduce(const Unit& unit, View whole, View own) const {
    return shards_state() ? Collective::reduce_scatter(whole, own, parts(unit))
                          : Collective::all_reduce(whole);
  }

 private:
  Range shard_if(bool sharded, const Unit& unit) const { return sharded ? shard(unit) : Range{0, unit.size}; }

  int64_t stage_;
  Axis data_;
  Axis tensor_;
  Offload offload_;
};

}  // namespace troupe
