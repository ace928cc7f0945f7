// What ZeRO leaves with one rank of a data group.
#pragma once

#include "config/mesh.hpp"
#include "model/plan/parameters.hpp"

namespace troupe {

class Sharding {
 public:
  // With one rank there is nothing to shard, whatever the stage.
  Sharding(int64_t zero_stage, Axis data, Axis tensor)
      : stage_(data.size > 1 ? zero_stage : 0), data_(data), tensor_(tensor) {}

  bool has_data_peers() const { return data_.size > 1; }
  bool has_tensor_peers() const { return tensor_.size > 1; }

  bool shards_state() const { return stage_ >= 1; }
  bool shards_gradients() const { return stage_ >= 2; }
  bool shards_weights() const { return stage_ >= 3; }

  Partition parts(const Unit& unit) const { return {unit.size, data_.size, Unit::grain}; }
  Range shard(const Unit& unit) const { return parts(unit)[data_.index]; }

  // The elements whose optimizer state, gradients and weights stay with this rank.
  Range state(const Unit& unit) const { return shard_if(shards_state(), unit); }
  Range gradients(const Unit& unit) const { return shard_if(shards_gradients(), unit); }
  Range weights(const Unit& unit) const { return shard_if(shards_weights(), unit); }

  // The elements that this rank answers for in the gradient norm and in files. Over all ranks, every
  // element of the model is counted once.
  Range counted(const Unit& unit) const {
    return Range{tensor_.index == 0 ? 0 : unit.replicated.end, unit.size}.within(shard(unit));
  }

 private:
  Range shard_if(bool sharded, const Unit& unit) const { return sharded ? shard(unit) : Range{0, unit.size}; }

  int64_t stage_;
  Axis data_;
  Axis tensor_;
};

}  // namespace troupe
