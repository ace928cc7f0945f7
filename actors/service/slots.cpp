#include "actors/service/slots.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "core/error.hpp"

namespace troupe::service {

Slots::Slots(int64_t count, int64_t gpus, int64_t cores, std::optional<BaseNeeds> base)
    : gpus_(gpus),
      count_(count > 0 ? count : std::max(gpus > 0 ? gpus : cores, base ? base->ranks : 1)),
      threads_each_(std::max<int64_t>(1, cores / count_)),
      base_(std::move(base)) {
  if (!base_) return;
  const int64_t ranks = base_->ranks;
  if (ranks > count_) {
    throw InputError(
        "the base has {0} ranks, which take a slot each, but slots is {1}; give --slots {0} or more", ranks,
        count_);
  }
  if (count > 0 || gpus > 0) {
    held_by_base_ = ranks;
    base_->threads = base_->threads.value_or(threads_each_);
  } else {
    held_by_base_ = base_->threads ? std::min(ranks * *base_->threads, count_) : count_;
    base_->threads = base_->threads.value_or(std::max<int64_t>(1, cores / ranks));
  }
}

std::string Slots::shortage() const {
  if (!base_) return fmt::format("this service has {}", count_);
  return fmt::format("the base model {} holds {} of this service's {}", base_->model, held_by_base_, count_);
}

std::string Slots::shortage_for(int64_t needed) const {
  return fmt::format("it needs {} slot{}, and {}", needed, needed == 1 ? "" : "s", shortage());
}

int64_t Slots::default_ranks() const { return std::max<int64_t>(1, std::min(gpus_, for_jobs())); }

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
