#include "core/cuda/kernel_log.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "core/metronome.hpp"

namespace troupe::cuda {
namespace {

std::string name_of(const std::vector<const char*>& names) {
  const std::set<std::string_view> distinct(names.begin(), names.end());
  return fmt::format(distinct.size() == 1 ? fmt::runtime("{}") : fmt::runtime("one of ({})"),
                     fmt::join(distinct, ", "));
}

}  // namespace

bool KernelLog::add_event(std::shared_ptr<Event> event) {
  open_.end = std::move(event);
  const std::lock_guard lock(mutex_);
  arrived_.push_back(std::exchange(open_, {}));
  return !std::exchange(polled_, true);
}

bool KernelLog::poll() {
  if (Clock::now() < next_look_) return true;
  next_look_ = Clock::now() + Metronome::interval / 4;
  {
    const std::lock_guard lock(mutex_);
    std::move(arrived_.begin(), arrived_.end(), std::back_inserter(pending_));
    arrived_.clear();
    polled_ = !pending_.empty();
    if (!polled_) return false;
  }
  const auto has_passed = [](const std::shared_ptr<Event>& event) { return event->outcome().has_value(); };
  pending_.erase(pending_.begin(), std::ranges::partition_point(pending_, has_passed, &Run::end));
  // A run that still waits for another stream is held up, and is not the cause.
  if (pending_.empty() || pending_.front().names.empty() ||
      !std::ranges::all_of(pending_.front().awaited, has_passed)) {
    watch_.note_ended(stream_);
  } else {
    watch_.note_running(stream_, pending_.front().end->past().own().position, name_of(pending_.front().names),
                        KernelWatch::Knowledge::seen_now);
  }
  return true;
}

}  // namespace troupe::cuda
