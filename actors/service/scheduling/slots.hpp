// The service's capacity. A rank takes one slot, which is a GPU or a share of the cores.
#pragma once

#include <algorithm>
#include <map>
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

struct FaultyGpu {
  std::string id;  // As Gpu::id.
  std::string reason;
};

class Slots {
 public:
  // `count` 0 means one for each GPU, or else for each core. More slots than GPUs share them in turn.
  // A base holds the first slots for good: one for each rank, or where a slot is a core because `count` is 0,
  // one for each thread. Throws InputError if it has more ranks than `count`.
  Slots(int64_t count, int64_t gpus, int64_t cores, std::optional<BaseNeeds> base = {});

  // On a cluster, `count` only limits the ranks that are submitted at once, and 0 means no limit.
  static Slots on_cluster(int64_t count, bool has_gpus, int64_t threads_each);

  // Also takes back the GPUs that were left out. Throws InputError.
  void resize(int64_t count);

  // No job gets a slot on this one of the service's GPUs until the next resize.
  void leave_out(int64_t gpu, FaultyGpu fault) { left_out_.emplace(gpu, std::move(fault)); }
  const std::map<int64_t, FaultyGpu>& left_out() const { return left_out_; }
  bool is_usable(int64_t slot) const { return left_out_.empty() || !left_out_.contains(slot % gpus_); }

  int64_t count() const { return count_; }
  bool is_unlimited() const { return count_ == unlimited; }
  bool has_gpus() const { return gpus_ > 0; }

  // Slots that a resize takes away take their cores with them.
  int64_t threads_each() const { return std::max<int64_t>(1, cores_ / std::max(count_, first_count_)); }

  // Its threads are settled.
  const std::optional<BaseNeeds>& base() const { return base_; }
  int64_t held_by_base() const { return held_by_base_; }
  int64_t for_jobs() const;

  // A job that needs more is refused. Any other may wait for slots that are gone to return.
  int64_t most_for_a_job() const { return std::max(count_, first_count_) - held_by_base_; }

  // For a job that needs more than for_jobs(): what the service has, and a whole clause with that.
  std::string shortage() const;
  std::string shortage_for(int64_t needed) const;

  // As for `troupe train`: one for each GPU that the base leaves, or one on the CPU.
  int64_t default_ranks() const;

  // The service's environment, changed so that a job sees only the GPUs of these slots.
  Environment environment_for(const std::vector<int64_t>& slots, Environment environment) const;

 private:
  static constexpr int64_t unlimited = 1 << 20;

  int64_t gpus_;
  int64_t cores_;
  int64_t count_;
  int64_t first_count_;
  bool is_cluster_ = false;
  std::map<int64_t, FaultyGpu> left_out_;
  std::optional<BaseNeeds> base_;
  int64_t held_by_base_ = 0;
};

// As Slots::shortage_for, of a key's quota.
std::string quota_shortage_for(int64_t needed, int64_t quota);

}  // namespace troupe::service
