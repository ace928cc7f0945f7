// The service's capacity. A rank takes one slot, which is a GPU or a share of the cores.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/environment.hpp"

namespace troupe::service {

// The step service's resident base.
struct BaseNeeds {
  std::string model;
  int64_t ranks = 1;
  std::optional<int64_t> threads;  // For each rank.
};

class Slots {
 public:
  // `count` 0 means one for each GPU, or else for each core. More slots than GPUs share them in turn.
  // A base holds the first slots for good: one for each rank, or where a slot is a core because `count` is 0,
  // one for each thread. Throws InputError if it has more ranks than `count`.
  Slots(int64_t count, int64_t gpus, int64_t cores, std::optional<BaseNeeds> base = {});

  int64_t count() const { return count_; }
  bool has_gpus() const { return gpus_ > 0; }
  int64_t threads_each() const { return threads_each_; }

  // Its threads are settled.
  const std::optional<BaseNeeds>& base() const { return base_; }
  int64_t held_by_base() const { return held_by_base_; }
  int64_t for_jobs() const { return count_ - held_by_base_; }

  // For a job that needs more than for_jobs(): what the service has, and a whole clause with that.
  std::string shortage() const;
  std::string shortage_for(int64_t needed) const;

  // As for `troupe train`: one for each GPU that the base leaves, or one on the CPU.
  int64_t default_ranks() const;

  // The service's environment, changed so that a job sees only the GPUs of these slots.
  Environment environment_for(const std::vector<int64_t>& slots, Environment environment) const;

 private:
  int64_t gpus_;
  int64_t count_;
  int64_t threads_each_;
  std::optional<BaseNeeds> base_;
  int64_t held_by_base_ = 0;
};

}  // namespace troupe::service
