// What stands behind a fence on a GPU: a pooled CUDA event, and the points of all streams that precede it.
//
// A GPU cannot take back enqueued work, and the events after an aborted collective fire as if all were well.
// So errors travel on the host: a failure marks a point on one stream's timeline, and every event that has
// that point in its past carries the error.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <mutex>
#include <optional>
#include <string>

#include "core/stream.hpp"

namespace troupe::cuda {

// Timed events cost more, so only a trace uses them.
enum class Timing { off, on };

// Any thread may use it, with the GPU current.
class EventPool {
 public:
  explicit EventPool(int gpu) : gpu_(gpu) {}
  ~EventPool();

  int gpu() const { return gpu_; }

  cudaEvent_t take(Timing timing);

  // The event may still be pending: a wait refers to the recording that was the latest when it was enqueued.
  void give_back(Timing timing, cudaEvent_t event);

 private:
  const int gpu_;
  std::mutex mutex_;
  std::array<std::vector<cudaEvent_t>, 2> idle_;  // By Timing.
};

// Where one stream failed, if it has. Positions count the stream's events. Any thread may use it.
class Timeline {
 public:
  explicit Timeline(std::string name) : name_(std::move(name)) {}

  const std::string& name() const { return name_; }

  // The earliest position wins.
  void fail_from(int64_t position, const std::exception_ptr& error);
  std::exception_ptr error_at(int64_t position) const;

 private:
  const std::string name_;
  mutable std::mutex mutex_;
  int64_t failed_from_ = 0;
  std::exception_ptr error_;
};

struct Point {
  std::shared_ptr<Timeline> timeline;
  int64_t position = 0;
};

// For each stream, the latest point that comes before some piece of work. Its own stream is first.
class Past {
 public:
  explicit Past(Point own) : points_{std::move(own)} {}

  const Point& own() const { return points_.front(); }
  void advance() { ++points_.front().position; }
  void include(const Past& other);
  std::exception_ptr error() const;

 private:
  std::vector<Point> points_;
};

// Any thread may use it.
class Event final : public Fence::Event {
 public:
  // Records the event on the stream. If recording fails, the stream is failed from this point on.
  Event(std::shared_ptr<EventPool> pool, Timing timing, cudaStream_t stream, Past past);
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() override;

  static std::shared_ptr<Event> behind(const Fence& fence);

  cudaEvent_t handle() const { return handle_; }
  const Past& past() const { return past_; }

  // Empty while the event is pending, then null or the error, for good. An error does not wait for the GPU,
  // which may never get this far.
  std::optional<std::exception_ptr> outcome();

  // Fails the stream from this event on.
  void fail(const std::exception_ptr& error);

 private:
  bool query();

  const std::shared_ptr<EventPool> pool_;
  const Timing timing_;
  const Past past_;
  cudaEvent_t handle_ = nullptr;

  std::mutex mutex_;
  std::optional<std::exception_ptr> outcome_;
};

}  // namespace troupe::cuda
