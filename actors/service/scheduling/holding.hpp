// The slots that one run holds, as resizes change them.
#pragma once

#include <chrono>
#include <optional>
#include <set>
#include <vector>

namespace troupe::service {

class Holding {
 public:
  using Clock = std::chrono::steady_clock;

  Holding() = default;
  explicit Holding(std::vector<int64_t> slots) : slots_(std::move(slots)) {}

  // What the run was last given, in the order in which it got them.
  const std::vector<int64_t>& slots() const { return slots_; }

  // Earlier slots that the run may still use.
  const std::set<int64_t>& releasing() const { return releasing_; }

  int64_t count() const { return std::ssize(slots_) + std::ssize(releasing_); }
  bool is_resizing() const { return confirmed_ < resizes_; }

  // Returns the resize's number.
  int64_t resize(std::vector<int64_t> slots, Clock::time_point now);
  void confirm(int64_t number);

  // Each resize interrupts training, so a run that keeps losing slots soon after it got them waits longer and
  // longer before it takes more.
  bool may_grow(Clock::time_point now) const { return now >= shrank_at_ + patience_; }
  void forget_resizes();

 private:
  std::vector<int64_t> slots_;
  std::set<int64_t> releasing_;
  int64_t resizes_ = 0;
  int64_t confirmed_ = 0;
  Clock::time_point shrank_at_;
  std::optional<Clock::time_point> settled_at_;  // After a growth: a shrink before this comes too soon.
  Clock::duration patience_{};
};

}  // namespace troupe::service
