#include "actors/service/slots.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <sstream>

namespace troupe::service {

Slots::Slots(int64_t count, int64_t gpus, int64_t cores)
    : gpus_(gpus),
      count_(count > 0  ? count
             : gpus > 0 ? gpus
                        : cores),
      threads_each_(std::max<int64_t>(1, cores / count_)) {}

int64_t Slots::default_ranks() const { return std::clamp<int64_t>(gpus_, 1, count_); }

Environment Slots::environment_for(const std::vector<int64_t>& slots, Environment environment) const {
  if (!has_gpus()) return environment;
  // The service's own GPUs may be a choice among the host's.
  std::vector<std::string> own;
  std::istringstream list(environment.get("CUDA_VISIBLE_DEVICES").value_or(""));
  for (std::string name; std::getline(list, name, ',');) own.push_back(name);
  std::set<int64_t> gpus;
  for (const int64_t slot : slots) gpus.insert(slot % gpus_);
  std::vector<std::string> names;
  names.reserve(gpus.size());
  for (const int64_t gpu : gpus) names.push_back(gpu < std::ssize(own) ? own[gpu] : std::to_string(gpu));
  environment.set("CUDA_VISIBLE_DEVICES", fmt::format("{}", fmt::join(names, ",")));
  return environment;
}

}  // namespace troupe::service
