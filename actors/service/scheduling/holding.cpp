#include "actors/service/scheduling/holding.hpp"

#include <algorithm>
#include <utility>

namespace troupe::service {
namespace {

constexpr Holding::Clock::duration settling_time = std::chrono::minutes(1);
constexpr Holding::Clock::duration least_patience = std::chrono::seconds(5);
constexpr Holding::Clock::duration most_patience = std::chrono::minutes(5);

}  // namespace

int64_t Holding::resize(std::vector<int64_t> slots, Clock::time_point now) {
  if (slots.size() > slots_.size()) {
    settled_at_ = now + settling_time;
  } else {
    if (const std::optional<Clock::time_point> settled = std::exchange(settled_at_, std::nullopt))
      patience_ =
          now < *settled ? std::clamp(2 * patience_, least_patience, most_patience) : Clock::duration();
    shrank_at_ = now;
  }
  releasing_.insert(slots_.begin(), slots_.end());
  slots_ = std::move(slots);
  for (const int64_t slot : slots_) releasing_.erase(slot);
  return ++resizes_;
}

void Holding::confirm(int64_t number) {
  confirmed_ = std::max(confirmed_, number);
  if (!is_resizing()) releasing_.clear();
}

void Holding::forget_resizes() {
  patience_ = {};
  settled_at_.reset();
}

}  // namespace troupe::service
