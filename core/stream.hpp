// Streams run work in order, apart from the host. Fences order work across streams.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "core/view.hpp"

namespace troupe {

// A point in a stream's queue. If the stream has failed by then, the fence carries the error.
class Fence {
 public:
  // What a back end keeps behind a fence.
  class Event {
   public:
    virtual ~Event() = default;
  };

  const std::shared_ptr<Event>& event() const { return event_; }

 private:
  friend class Stream;
  explicit Fence(std::shared_ptr<Event> event) : event_(std::move(event)) {}

  std::shared_ptr<Event> event_;
};

// Everything that must have happened before some memory may be touched.
using Fences = std::vector<Fence>;

// One thread at a time may use a stream. No call but synchronize() waits for the work. After a failure the
// stream skips its remaining work, and so does every stream that waits on one of its later fences.
class Stream {
 public:
  // Gets null on success. Runs on a thread of the back end, so it should only pass a message on.
  using Callback = std::function<void(std::exception_ptr)>;

  virtual ~Stream() = default;

  Fence record() { return Fence(record_event()); }

  // Holds back later work until the fence has passed.
  virtual void wait(const Fence& fence) = 0;
  void wait_all(const Fences& fences);

  // Calls back once the fence has passed. Holds back no work.
  virtual void notify(const Fence& fence, Callback callback) = 0;

  // These take contiguous views. Either side of a copy may be host memory from the same Device.
  virtual void copy(View from, View to) = 0;
  virtual void zero(View view) = 0;

  // Blocks until all work so far is done, and throws the stream's error. Not for use inside a step.
  void synchronize();

 private:
  virtual std::shared_ptr<Fence::Event> record_event() = 0;
};

}  // namespace troupe
