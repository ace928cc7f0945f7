// Code that runs on a rank after each update, with collectives on groups of its own.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "comm/group.hpp"
#include "core/device.hpp"
#include "model/plan/sharding.hpp"
#include "model/weights/weight_transfer.hpp"

namespace troupe {

struct HookSetup {
  Axis world;
  const Parameters& parameters;
  const Sharding& sharding;
  Device& device;
  Stream& stream;  // Shared by all hooks.

  // A copy of this rank's ZeRO shard of each step's gradient, summed over all ranks and not yet clipped.
  // Zeros pad it to one size throughout a data group. The slices say where each unit's shard lies in it.
  View gradient;
  std::span<const UnitSlice> slices;
};

// A collective of a hook. A name and members identify its group, and only those members make the call.
struct HookCall {
  std::string group;
  std::vector<int64_t> members;  // Ascending.
  Collective call;               // On device memory that outlasts the job.
};

struct HookStep {
  int64_t step = 0;
  double loss_scale = 1;  // The gradient is this many times too large.
  bool skipped = false;   // The gradient is not finite.
};

class Hook {
 public:
  virtual ~Hook() = default;

  // Before step 1. Returns the collectives to make after every step, in order. Calls on different groups run
  // at the same time, so they may share only memory that they read.
  virtual std::vector<HookCall> plan(const HookSetup& setup) = 0;

  // Called once the gradient is copied and the collectives have finished. It may block; the next step goes on
  // meanwhile, up to its update.
  virtual void after_step(const HookStep& step) = 0;
};

}  // namespace troupe
