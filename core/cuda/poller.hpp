// The one thread that watches a GPU. It polls, because a host function in a stream never runs after a fault
// or behind a collective that hangs.
#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <thread>

#include "core/cuda/event.hpp"

namespace troupe::cuda {

// Any thread may use it, also from a callback.
class Poller {
 public:
  // Returns false once it has nothing left to watch. It must not block.
  using Watch = std::function<bool()>;

  Poller();
  ~Poller();

  // Callbacks for one stream's events run in the order of the events, then in the order of these calls.
  void notify(std::shared_ptr<Event> event, Stream::Callback callback);

  void watch(Watch watch);

 private:
  struct Request {
    std::shared_ptr<Event> event;
    Stream::Callback callback;
  };
  using Queue = std::multimap<int64_t, Request>;  // By position.

  void run();
  bool take_arrivals(std::chrono::microseconds pause);
  bool call_back();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Request> new_requests_;
  std::list<Watch> new_watches_;
  bool closing_ = false;

  // Only the polling thread touches `queues_` and `watches_`.
  std::map<const Timeline*, Queue> queues_;
  std::list<Watch> watches_;

  std::thread thread_;
};

}  // namespace troupe::cuda
