#include "actors/supervisor/device_pool.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe {

std::string Place::name() const {
  if (!gpu_id.empty()) return fmt::format("GPU {} ({}) on {}", index, gpu_id, host);
  return fmt::format("CPU slot {}{} on {}", index, machine > 0 ? fmt::format(" of machine {}", machine) : "",
                     host);
}

std::string DevicePool::key_of(const Place& place) {
  return place.gpu_id.empty() ? fmt::format("{}/{}", place.machine, place.index) : place.gpu_id;
}

void DevicePool::withdraw(int64_t machine) {
  const auto found = machines_.find(machine);
  if (found == machines_.end()) return;
  for (int slot = 0; slot < found->second.room; ++slot) {
    failures_.erase(key_of({machine, slot}));
    left_out_.erase(key_of({machine, slot}));
  }
  machines_.erase(found);
}

void DevicePool::forget_failures() {
  failures_.clear();
  left_out_.clear();
  most_on_a_gpu_.reset();
}

std::vector<Place> DevicePool::places() {
  std::vector<Place> places;
  std::map<std::string, int64_t> users;
  int64_t most_users = 1;
  for (const auto& [machine, hardware] : machines_) {
    const auto is_out = [&](const Gpu& gpu) { return gpu.id.empty() || left_out_.contains(gpu.id); };
    for (int slot = 0; slot < hardware.room; ++slot) {
      Place place{machine, slot, "", hardware.host};
      if (!hardware.gpus.empty()) {
        const auto gpu = std::ranges::min_element(
            hardware.gpus, {}, [&](const Gpu& each) { return std::pair(is_out(each), users[each.id]); });
        if (is_out(*gpu) || users[gpu->id] == most_on_a_gpu_) break;
        most_users = std::max(most_users, ++users[gpu->id]);
        place.index = static_cast<int>(gpu - hardware.gpus.begin());
        place.gpu_id = gpu->id;
      }
      if (!left_out_.contains(key_of(place))) places.push_back(std::move(place));
    }
  }
  if (!most_on_a_gpu_) most_on_a_gpu_ = most_users;
  return places;
}

int64_t DevicePool::count_without(const Place& place) const {
  DevicePool rest = *this;
  rest.leave_out(place);
  return std::ssize(rest.places());
}

MemoryLimit DevicePool::limit_for(std::span<const Place> places) const {
  std::map<int64_t, std::multiset<int>> taken;
  for (const Place& place : places) taken[place.machine].insert(place.index);
  std::optional<MemoryLimit> tightest;
  for (const auto& [machine, indices] : taken) {
    const machines::Hardware& hardware = machines_.at(machine);
    const int64_t ranks_on_host = std::ssize(indices) * hardware.machines_on_host;
    // The host's other machines take those of its GPUs that this one sees and leaves.
    std::vector<Gpu> gpus;
    for (int index = 0; index < std::ssize(hardware.gpus); ++index) {
      const Gpu& gpu = hardware.gpus[index];
      const bool is_taken_by_another = hardware.machines_on_host > 1 && !gpu.id.empty() &&
                                       std::ranges::count(places, gpu.id, &Place::gpu_id) > 0;
      if (indices.contains(index) || is_taken_by_another) gpus.push_back(gpu);
    }
    const MemoryLimit limit = MemoryLimit::of(hardware, ranks_on_host, gpus);
    if (!tightest) tightest = limit;
    tightest->device = std::min(tightest->device, limit.device);
    tightest->host = std::min(tightest->host, limit.host);
    tightest->capability = std::min(tightest->capability, limit.capability);
  }
  return tightest.value();
}

void DevicePool::assign(std::span<const Place> places, machines::StartRanks& start) {
  start.machines.clear();
  start.gpus.clear();
  std::set<std::string> ids;
  for (const Place& place : places) {
    start.machines.push_back(place.machine);
    if (place.gpu_id.empty()) continue;
    start.gpus.push_back(place.index);
    ids.insert(place.gpu_id);
  }
  start.gpus_shared = ids.size() < start.gpus.size();
}

}  // namespace troupe
