// The collectives that a plan will make, for checking them and adding them up ahead of time.
#pragma once

#include <map>
#include <vector>

#include "model/plan/program.hpp"

namespace troupe {

// The call's views have the largest micro-batch's sizes, and no memory.
struct PlannedCall {
  GroupKind group = GroupKind::world;
  Collective call;
};

// In the order of their tickets.
std::vector<PlannedCall> planned_calls(const Tape& tape, const Plan& plan, const Sharding& sharding);

// What rank 0 moves.
struct Traffic {
  void add_call(GroupKind group, int64_t bytes);
  void add(const Traffic& other, int64_t times = 1);

  std::map<GroupKind, int64_t> sent;  // Bytes, on a ring.
  std::map<GroupKind, int64_t> calls;
  int64_t copied = 0;  // The bytes that offload moves between device and host, both ways.
};

// Of the largest micro-batch's activations, which compute has to wait for.
Traffic activation_traffic(const Tape& tape, const Mesh& mesh);

// Of the weights, gradients and totals in one plan, which move beside compute.
Traffic state_traffic(const Tape& tape, const Plan& plan, const Sharding& sharding, const Mesh& mesh);

}  // namespace troupe
