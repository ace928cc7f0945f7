#include "actors/service/scheduling/slots.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "core/error.hpp"

namespace troupe::service {

Slots::Slots(int64_t count, int64_t gpus, int64_t cores, std::optional<BaseNeeds> base)
    : gpus_(gpus),
      cores_(cores),
      count_(count > 0 ? count : std::max(gpus > 0 ? gpus : cores, base ? base->ranks : 1)),
      first_count_(count_),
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
    base_->threads = base_->threads.value_or(threads_each());
  } else {
    held_by_base_ = base_->threads ? std::min(ranks * *base_->threads, count_) : count_;
    base_->threads = base_->threads.value_or(std::max<int64_t>(1, cores / ranks));
  }
}

Slots Slots::on_cluster(int64_t count, bool has_gpus, int64_t threads_each) {
  const int64_t limit = count > 0 ? count : unlimited;
  Slots slots(limit, has_gpus ? 1 : 0, limit * threads_each);
  slots.is_cluster_ = true;
  return slots;
}

void Slots::resize(int64_t count) {
  constexpr int64_t most_on_a_host = 1024;
  const int64_t most = is_cluster_ ? unlimited : std::max(most_on_a_host, first_count_);
  if (count < 0 || count > most)
    throw InputError("slots is {}; it takes an integer from 0 to {}", count, most);
  if (count < held_by_base_) {
    throw InputError(
        "slots is {0}, but the base model {1} holds {2} until the service ends; {2} leaves none for jobs",
        count, base_->model, held_by_base_);
  }
  if (is_cluster_) cores_ = threads_each() * std::max(count, first_count_);
  count_ = count;
  left_out_.clear();
}

int64_t Slots::for_jobs() const {
  int64_t usable = count_ - held_by_base_;
  if (left_out_.empty()) return usable;
  for (int64_t slot = held_by_base_; slot < count_; ++slot) usable -= is_usable(slot) ? 0 : 1;
  return usable;
}

std::string Slots::shortage() const {
  std::string text = base_ ? fmt::format("the base model {} holds {} of this service's {}", base_->model,
                                         held_by_base_, count_)
                           : fmt::format("this service has {}", count_);
  if (const int64_t lost = count_ - held_by_base_ - for_jobs(); lost > 0)
    text += fmt::format(", of which {} {} on a GPU that was left out", lost, lost == 1 ? "is" : "are");
  return text;
}

std::string Slots::shortage_for(int64_t needed) const {
  return fmt::format("it needs {} slot{}, and {}", needed, needed == 1 ? "" : "s", shortage());
}

std::string quota_shortage_for(int64_t needed, int64_t quota) {
  return fmt::format("it needs {} slots, and a key's quota is {}", needed, quota);
}

// A drained service is taken to come back as it started.
int64_t Slots::default_ranks() const {
  const int64_t slots = for_jobs() > 0 ? for_jobs() : most_for_a_job();
  return std::max<int64_t>(1, std::min(gpus_ - std::ssize(left_out_), slots));
}

Environment Slots::environment_for(const std::vector<int64_t>& slots, Environment environment) const {
  if (!has_gpus() || is_cluster_) return environment;
  // The service's own GPUs may be a choice among the host's.
  std::vector<std::string> own;
  std::istringstream list(environment.get("CUDA_VISIBLE_DEVICES").value_or(""));
  for (std::string name; std::getline(list, name, ',');) own.push_back(name);
  // A job's first GPU stays its first when it grows, since a reward model lives there.
  std::vector<int64_t> gpus;
  for (const int64_t slot : slots) {
    if (std::ranges::count(gpus, slot % gpus_) == 0) gpus.push_back(slot % gpus_);
  }
  std::vector<std::string> names;
  names.reserve(gpus.size());
  for (const int64_t gpu : gpus) names.push_back(gpu < std::ssize(own) ? own[gpu] : std::to_string(gpu));
  environment.set("CUDA_VISIBLE_DEVICES", fmt::format("{}", fmt::join(names, ",")));
  return environment;
}

}  // namespace troupe::service
