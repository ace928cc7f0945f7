// The service's capacity. A rank takes one slot, which is a GPU or a share of the cores.
#pragma once

#include <string>
#include <vector>

#include "core/environment.hpp"

namespace troupe::service {

class Slots {
 public:
  // `count` 0 means one for each GPU, or else for each core. More slots than GPUs share them in turn.
  Slots(int64_t count, int64_t gpus, int64_t cores);

  int64_t count() const { return count_; }
  bool has_gpus() const { return gpus_ > 0; }
  int64_t threads_each() const { return threads_each_; }

  // As for `troupe train`: one for each GPU, or one on the CPU.
  int64_t default_ranks() const;

  // The service's environment, changed so that a job sees only the GPUs of these slots.
  Environment environment_for(const std::vector<int64_t>& slots, Environment environment) const;

 private:
  int64_t gpus_;
  int64_t count_;
  int64_t threads_each_;
};

}  // namespace troupe::service
