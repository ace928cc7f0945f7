// Ranks as threads of the test, and their rendezvous.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "comm/rendezvous.hpp"
#include "core/error.hpp"
#include "core/process.hpp"

namespace troupe::test {

class MemoryRendezvous final : public Rendezvous {
 public:
  void put(const std::string& key, const std::string& value) override {
    const std::lock_guard lock(mutex_);
    values_[key] = value;
    changed_.notify_all();
  }

  std::string get(const std::string& key) override {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::seconds(60), [&] { return abandoned_ || values_.contains(key); });
    if (!values_.contains(key)) throw RunError("nobody put {}", key);
    return values_[key];
  }

  // Ends every wait, as the supervisor would once a rank has failed.
  void abandon() {
    const std::lock_guard lock(mutex_);
    abandoned_ = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> values_;
  bool abandoned_ = false;
};

// Returns what each rank threw, or an empty text.
inline std::vector<std::string> run_as_threads(int64_t ranks, const std::function<void(int64_t rank)>& body) {
  harden_process();
  std::vector<std::string> errors(ranks);
  std::vector<std::thread> threads;
  threads.reserve(ranks);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      try {
        body(rank);
      } catch (const std::exception& error) {
        errors[rank] = error.what();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  return errors;
}

}  // namespace troupe::test
