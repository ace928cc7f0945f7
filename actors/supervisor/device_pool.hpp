// The devices that a job's machines offer, less those that have failed. On the CPU, a machine's room for one
// rank counts as a device.
#pragma once

#include <set>
#include <span>

#include "comm/control/machine_protocol.hpp"
#include "job/setup/memory_limit.hpp"

namespace troupe {

// Where one rank can run.
struct Place {
  int64_t machine = 0;
  int index = 0;       // Among the machine's visible GPUs, or its CPU slots.
  std::string gpu_id;  // Empty on the CPU.
  std::string host;

  bool operator==(const Place&) const = default;
  // "GPU 2 (GPU-5f3a) on node7"
  std::string name() const;
};

class DevicePool {
 public:
  void offer(int64_t machine, machines::Hardware hardware) { machines_[machine] = std::move(hardware); }
  // If the machine comes back, its CPU slots start afresh.
  void withdraw(int64_t machine);
  // Somebody has chosen the devices anew.
  void forget_failures();

  // Returns how often the device has now failed.
  int64_t count_failure(const Place& place) { return ++failures_[key_of(place)]; }
  void leave_out(const Place& place) { left_out_.insert(key_of(place)); }

  // Machine by machine. Each takes the least used GPU of its machine; machines on one host may see the same
  // GPUs. The first call finds how many ranks must share a GPU, and later ones let no more share one.
  std::vector<Place> places();
  // How many would be left without this one's device.
  int64_t count_without(const Place& place) const;

  // The tightest, if ranks run in all of these.
  MemoryLimit limit_for(std::span<const Place> places) const;

  // Sets the machine and the GPU of each rank.
  static void assign(std::span<const Place> places, machines::StartRanks& start);

 private:
  static std::string key_of(const Place& place);

  std::map<int64_t, machines::Hardware> machines_;
  std::map<std::string, int64_t> failures_;
  std::set<std::string> left_out_;
  std::optional<int64_t> most_on_a_gpu_;
};

}  // namespace troupe
