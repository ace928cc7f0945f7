// The threads that one rank's streams share for parallel loops.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace troupe {

class ThreadPool {
 public:
  // The caller of a loop works too, so this starts one thread fewer.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Runs body(0) to body(count - 1), each once, handed out in that order, and rethrows the first error.
  // Several threads may run loops at once. For bits that do not depend on the thread count, `count` and
  // what each index computes must not depend on it.
  void for_each(int64_t count, const std::function<void(int64_t)>& body);

 private:
  struct Loop;

  void work();
  void run(Loop& loop);

  std::mutex mutex_;
  std::condition_variable work_offered_;
  std::condition_variable worker_left_;
  std::vector<Loop*> loops_;           // The loops that may have indices left.
  std::atomic<bool> offered_ = false;  // Whether `loops_` has any, for workers that poll without the lock.
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace troupe
