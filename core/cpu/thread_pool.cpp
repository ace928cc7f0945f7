#include "core/cpu/thread_pool.hpp"

#include <chrono>
#include <exception>

namespace troupe {
namespace {

// Kernels follow each other within microseconds, and waking a sleeping thread takes longer than that.
// Yielding leaves the core to any stream or peer that can use it.
template <class Condition>
void poll_briefly(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(500);
  while (!condition() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

}  // namespace

struct ThreadPool::Loop {
  const std::function<void(int64_t)>& body;
  const int64_t count;
  std::atomic<int64_t> next{0};
  std::atomic<int> workers{0};  // Changes only under the pool's mutex.
  std::exception_ptr error;
};

ThreadPool::ThreadPool(int threads) {
  for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { work(); });
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_offered_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::for_each(int64_t count, const std::function<void(int64_t)>& body) {
  if (count <= 1 || workers_.empty()) {
    for (int64_t index = 0; index < count; ++index) body(index);
    return;
  }
  Loop loop{body, count};
  {
    const std::lock_guard lock(mutex_);
    loops_.push_back(&loop);
    offered_ = true;
  }
  work_offered_.notify_all();
  run(loop);
  poll_briefly([&] { return loop.workers == 0; });
  std::unique_lock lock(mutex_);
  worker_left_.wait(lock, [&] { return loop.workers == 0; });
  if (loop.error) std::rethrow_exception(loop.error);
}

void ThreadPool::run(Loop& loop) {
  std::exception_ptr error;
  try {
    for (int64_t index = loop.next++; index < loop.count; index = loop.next++) loop.body(index);
  } catch (...) {
    error = std::current_exception();
    loop.next = loop.count;
  }
  const std::lock_guard lock(mutex_);
  if (!loop.error) loop.error = error;
  std::erase(loops_, &loop);
  offered_ = !loops_.empty();
}

void ThreadPool::work() {
  while (true) {
    poll_briefly([&] { return offered_.load(); });
    std::unique_lock lock(mutex_);
    work_offered_.wait(lock, [&] { return stopping_ || !loops_.empty(); });
    if (stopping_) return;
    Loop& loop = *loops_.front();
    ++loop.workers;
    lock.unlock();
    run(loop);
    lock.lock();
    --loop.workers;
    worker_left_.notify_all();
  }
}

}  // namespace troupe
