#include "core/cuda/event.hpp"

#include <algorithm>

#include "core/cuda/cuda_calls.hpp"
#include "core/device_error.hpp"

namespace troupe::cuda {

EventPool::~EventPool() {
  cudaSetDevice(gpu_);
  for (const std::vector<cudaEvent_t>& events : idle_)
    for (cudaEvent_t event : events) cudaEventDestroy(event);
}

cudaEvent_t EventPool::take(Timing timing) {
  const std::lock_guard lock(mutex_);
  std::vector<cudaEvent_t>& events = idle_[static_cast<size_t>(timing)];
  cudaEvent_t event = nullptr;
  if (events.empty()) {
    check(cudaEventCreateWithFlags(&event, timing == Timing::on ? cudaEventDefault : cudaEventDisableTiming),
          "creating an event");
  } else {
    event = events.back();
    events.pop_back();
  }
  return event;
}

void EventPool::give_back(Timing timing, cudaEvent_t event) {
  const std::lock_guard lock(mutex_);
  idle_[static_cast<size_t>(timing)].push_back(event);
}

void Timeline::fail_from(int64_t position, const std::exception_ptr& error) {
  const std::lock_guard lock(mutex_);
  if (error_ && failed_from_ <= position) return;
  failed_from_ = position;
  error_ = error;
}

std::exception_ptr Timeline::error_at(int64_t position) const {
  const std::lock_guard lock(mutex_);
  return position >= failed_from_ ? error_ : nullptr;
}

void Past::include(const Past& other) {
  for (const Point& point : other.points_) {
    const auto known = std::find_if(points_.begin(), points_.end(),
                                    [&](const Point& each) { return each.timeline == point.timeline; });
    if (known == points_.end()) {
      points_.push_back(point);
    } else {
      known->position = std::max(known->position, point.position);
    }
  }
}

std::exception_ptr Past::error() const {
  for (const Point& point : points_)
    if (std::exception_ptr error = point.timeline->error_at(point.position)) return error;
  return nullptr;
}

Event::Event(std::shared_ptr<EventPool> pool, Timing timing, cudaStream_t stream, Past past)
    : pool_(std::move(pool)), timing_(timing), past_(std::move(past)) {
  try {
    check(cudaSetDevice(pool_->gpu()), "selecting the GPU");
    handle_ = pool_->take(timing_);
    check(cudaEventRecord(handle_, stream), "recording an event");
  } catch (const RunError&) {
    fail(std::current_exception());
    outcome_ = past_.error();
  }
}

Event::~Event() {
  if (handle_ != nullptr) pool_->give_back(timing_, handle_);
}

std::shared_ptr<Event> Event::behind(const Fence& fence) {
  std::shared_ptr<Event> event = std::dynamic_pointer_cast<Event>(fence.event());
  TROUPE_ASSERT(event != nullptr);
  return event;
}

std::optional<std::exception_ptr> Event::outcome() {
  const std::lock_guard lock(mutex_);
  if (outcome_) return outcome_;
  // In this order, because a collective is marked as failed before the abort lets its events fire.
  const bool fired = query();
  const std::exception_ptr error = past_.error();
  if (fired || error) outcome_ = error;
  return outcome_;
}

void Event::fail(const std::exception_ptr& error) {
  past_.own().timeline->fail_from(past_.own().position, error);
}

bool Event::query() {
  cudaError_t status = cudaSetDevice(pool_->gpu());
  if (status == cudaSuccess) status = cudaEventQuery(handle_);
  if (status == cudaSuccess) return true;
  cudaGetLastError();
  // After a fault no event fires, and every query gives the fault, whichever stream caused it.
  if (status != cudaErrorNotReady) {
    fail(std::make_exception_ptr(DeviceError("GPU {} failed: {} ({})", pool_->gpu(),
                                             cudaGetErrorString(status), cudaGetErrorName(status))));
  }
  return false;
}

}  // namespace troupe::cuda
