#include "core/cuda/poller.hpp"

#include <pthread.h>

namespace troupe::cuda {
namespace {

// The pause doubles while nothing happens. The host runs ahead of the GPU, so a late callback costs little.
constexpr std::chrono::microseconds shortest_pause{25};
constexpr std::chrono::microseconds longest_pause{400};

}  // namespace

Poller::Poller() : thread_([this] { run(); }) {}

Poller::~Poller() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Poller::notify(std::shared_ptr<Event> event, Stream::Callback callback) {
  const std::lock_guard lock(mutex_);
  new_requests_.push_back({std::move(event), std::move(callback)});
  changed_.notify_one();
}

void Poller::watch(Watch watch) {
  const std::lock_guard lock(mutex_);
  new_watches_.push_back(std::move(watch));
  changed_.notify_one();
}

void Poller::run() {
  pthread_setname_np(pthread_self(), "GPU poller");
  std::chrono::microseconds pause = shortest_pause;
  while (take_arrivals(pause)) {
    watches_.remove_if([](const Watch& watch) { return !watch(); });
    pause = call_back() ? shortest_pause : std::min(2 * pause, longest_pause);
  }
}

// Returns false when it is time to stop.
bool Poller::take_arrivals(std::chrono::microseconds pause) {
  std::unique_lock lock(mutex_);
  const auto news = [&] { return closing_ || !new_requests_.empty() || !new_watches_.empty(); };
  if (queues_.empty() && watches_.empty()) {
    changed_.wait(lock, news);
  } else {
    changed_.wait_for(lock, pause, news);
  }
  for (Request& request : new_requests_) {
    const Point& point = request.event->past().own();
    queues_[point.timeline.get()].emplace(point.position, std::move(request));
  }
  new_requests_.clear();
  watches_.splice(watches_.end(), new_watches_);
  return !closing_;
}

// Returns whether any callback ran.
bool Poller::call_back() {
  bool called = false;
  for (auto& [timeline, queue] : queues_) {
    while (!queue.empty()) {
      const std::optional<std::exception_ptr> outcome = queue.begin()->second.event->outcome();
      if (!outcome) break;
      queue.extract(queue.begin()).mapped().callback(*outcome);
      called = true;
    }
  }
  std::erase_if(queues_, [](const auto& entry) { return entry.second.empty(); });
  return called;
}

}  // namespace troupe::cuda
