// Code of an app's own that runs on each rank after every update, with collectives on groups of its own.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace troupe {
inline namespace v1 {

// Floats on the rank's device. On a GPU, only the device can follow the pointer.
struct DeviceFloats {
  float* data = nullptr;
  int64_t size = 0;
};

// A name and members identify a group. Each has its own communicator and stream, so groups run concurrently.
struct RankGroup {
  std::string name;
  std::vector<int64_t> members;  // Ascending.
};

// Rows and columns of one of the model's tensors, and where they lie in the gradient shard, row by row.
struct GradientPiece {
  std::string tensor;
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
  DeviceFloats values;
};

class HookPlanner {
 public:
  virtual int64_t rank() const = 0;
  virtual int64_t ranks() const = 0;

  // A copy of this rank's ZeRO shard of each step's gradient, summed over all ranks and not yet clipped.
  // Zeros pad it to one size throughout a data-parallel group.
  virtual DeviceFloats gradient() const = 0;
  virtual std::vector<GradientPiece> gradient_pieces() const = 0;

  // Zeroed, and valid for as long as the job.
  virtual DeviceFloats allocate(int64_t size) = 0;

  // Each collective runs after every step, in planned order within its group. All members must plan the same
  // calls, which is checked before step 1. Calls on different groups may share only memory that they read.
  virtual void all_gather(const RankGroup& group, DeviceFloats part, DeviceFloats whole) = 0;
  virtual void reduce_scatter(const RankGroup& group, DeviceFloats whole, DeviceFloats part) = 0;
  virtual void all_reduce(const RankGroup& group, DeviceFloats values) = 0;  // Sums in place.
  virtual void broadcast(const RankGroup& group, DeviceFloats values) = 0;   // From the first member.

 protected:
  ~HookPlanner() = default;
};

class FinishedStep {
 public:
  virtual int64_t step() const = 0;
  virtual double loss_scale() const = 0;  // The gradient is this many times too large.
  virtual bool skipped() const = 0;       // The gradient overflowed in fp16.

  virtual std::vector<float> read(DeviceFloats from) = 0;
  // The next step's collectives see what is written.
  virtual void write(std::span<const float> values, DeviceFloats to) = 0;

 protected:
  ~FinishedStep() = default;
};

// An exception from plan() refuses the job. One from after_step() fails the rank, which is then restarted.
class StepHook {
 public:
  virtual ~StepHook() = default;

  // Before step 1, and again in the new process after a restart.
  virtual void plan(HookPlanner& planner) = 0;

  // Called once the gradient is copied and the collectives have finished. The next step goes on meanwhile, up
  // to its update.
  virtual void after_step(FinishedStep& step) = 0;
};

using StepHooks = std::vector<std::unique_ptr<StepHook>>;

// Call this first in main(). If the process was started as a rank, it becomes one, with the hooks that are
// made from JobOptions::hooks, and the result is its exit status. Otherwise nothing happens, and there is no
// result.
std::optional<int> rank_main(int argc, char** argv,
                             const std::function<StepHooks(const std::string&)>& make_hooks);

}  // namespace v1
}  // namespace troupe
