#include "core/cuda/tracer.hpp"

#include <cmath>

#include "core/cuda/cuda_calls.hpp"

namespace troupe::cuda {
namespace {

// CUDA gives the time between events as a float, which would lose microseconds to an old anchor.
constexpr int64_t oldest_anchor = 1'000'000'000;

}  // namespace

Tracer::Tracer(Trace& trace, std::shared_ptr<Event> anchor) : trace_(trace), anchor_(std::move(anchor)) {
  check(cudaEventSynchronize(anchor_->handle()), "reading the GPU's clock");
  anchor_time_ = Span::now();
}

void Tracer::add(const Interval& interval) {
  const std::optional<int64_t> begin = time_of(*interval.begin);
  const std::optional<int64_t> end = time_of(*interval.end);
  if (!begin || !end) return;

  // The two clocks drift apart. Work cannot begin before it is enqueued or end in the future, so where it
  // seems to, the anchor is off by at least that much.
  const int64_t drift = std::min(std::max<int64_t>(interval.enqueued_at - *begin, 0), Span::now() - *end);
  anchor_time_ += drift;
  if (*end + drift - anchor_time_ > oldest_anchor) {
    anchor_ = interval.end;
    anchor_time_ = *end + drift;
  }

  const std::string& track = interval.end->past().own().timeline->name();
  int64_t& track_end = track_ends_[track];
  const int64_t first = std::max(*begin + drift, track_end);
  track_end = std::max(*end + drift, first);
  trace_.add({track, interval.name, first, track_end, interval.size, interval.enqueueing});
}

std::optional<int64_t> Tracer::time_of(const Event& event) const {
  float milliseconds = 0;
  if (cudaEventElapsedTime(&milliseconds, anchor_->handle(), event.handle()) != cudaSuccess)
    return std::nullopt;
  return anchor_time_ + std::llround(milliseconds * 1e6);
}

}  // namespace troupe::cuda
