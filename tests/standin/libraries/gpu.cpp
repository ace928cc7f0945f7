#include "tests/standin/libraries/gpu.hpp"

#include <fmt/core.h>
#include <pthread.h>

#include <algorithm>
#include <random>
#include <thread>

#include "tests/standin/libraries/machine.hpp"

namespace troupe::standin {
namespace {

using Clock = std::chrono::steady_clock;

// The module's host never blocks in the runtime, it polls. So it counts as blocked after this long without
// enqueueing.
constexpr std::chrono::microseconds quiet_time{300};

// Between looks at peers that are not ready.
constexpr std::chrono::microseconds shortest_pause{20};
constexpr std::chrono::microseconds longest_pause{500};

}  // namespace

Gpu::Gpu(int index) : index_(index) {
  std::thread([this] { run(); }).detach();
}

void Gpu::fail() {
  failed_ = true;
  wake_gpu_.notify_one();
  wake_hosts_.notify_all();
}

void Gpu::reset(Lock& lock) {
  finish_all(lock);
  drop_work();
  failed_ = false;
  streams_created_ = 0;
}

cudaStream_t Gpu::create_stream(uint64_t seed, int priority) {
  std::seed_seq key{seed, seed >> 32, static_cast<uint64_t>(index_), streams_created_++};
  const uint64_t preference = std::mt19937_64(key)();
  const auto place = std::find_if(streams_.begin(), streams_.end(),
                                  [&](const CUstream_st& other) { return other.preference < preference; });
  return &*streams_.insert(place, {preference, priority});
}

bool Gpu::owns(cudaStream_t stream) const {
  return std::any_of(streams_.begin(), streams_.end(),
                     [&](const CUstream_st& own) { return &own == stream && !own.destroyed; });
}

void Gpu::push(CUstream_st& stream, Operation operation) {
  if (operation.urgent && demand_++ == 0) wake_gpu_.notify_one();
  stream.queue.push_back(std::move(operation));
  last_push_ = Clock::now();
}

void Gpu::push_work(CUstream_st& stream, const char* name, std::function<void()> body) {
  push(stream, {name, [body = std::move(body)] {
                  body();
                  return Progress::done;
                }});
}

void Gpu::want(Recording& recording) {
  if (recording.fired || recording.wanted) return;
  recording.wanted = true;
  if (demand_++ == 0) wake_gpu_.notify_one();
}

void Gpu::finish(Lock& lock, const std::function<bool()>& finished) {
  const auto entry = blocked_hosts_.insert(blocked_hosts_.end(), &finished);
  wake_gpu_.notify_one();
  wake_hosts_.wait(lock, [&] { return failed_ ? !in_body_ : finished(); });
  blocked_hosts_.erase(entry);
}

void Gpu::finish_all(Lock& lock) {
  finish(lock, [&] {
    return std::all_of(streams_.begin(), streams_.end(),
                       [](const CUstream_st& stream) { return stream.queue.empty(); });
  });
}

void Gpu::run() {
  pthread_setname_np(pthread_self(), "stand-in GPU");
  this_thread() = {index_, true};
  Lock lock = Machine::instance().lock();
  Machine::instance().allocations.admit_this_thread();
  std::chrono::microseconds pause = shortest_pause;
  while (true) {
    const bool host_blocked = std::any_of(blocked_hosts_.begin(), blocked_hosts_.end(),
                                          [](const auto* finished) { return !(*finished)(); });
    if (failed_ || (demand_ == 0 && !host_blocked)) {
      wake_gpu_.wait(lock);
    } else if (!host_blocked && Clock::now() < last_push_ + quiet_time) {
      wake_gpu_.wait_until(lock, last_push_ + quiet_time);
    } else if (step(lock)) {
      pause = shortest_pause;
    } else {
      wake_gpu_.wait_for(lock, pause);
      pause = std::min(2 * pause, longest_pause);
    }
  }
}

// Advances the most preferred stream that can move, and returns whether there was one.
bool Gpu::step(Lock& lock) {
  streams_.remove_if([](const CUstream_st& stream) { return stream.destroyed && stream.queue.empty(); });
  for (CUstream_st& stream : streams_) {
    if (stream.queue.empty()) continue;
    const Progress progress = attempt(lock, stream.queue.front());
    if (progress == Progress::none && !failed_) continue;
    if (progress == Progress::done) {
      if (stream.queue.front().urgent) --demand_;
      stream.queue.pop_front();
    }
    if (!blocked_hosts_.empty()) wake_hosts_.notify_all();
    return true;
  }
  return false;
}

Progress Gpu::attempt(Lock& lock, Operation& operation) {
  if (operation.awaits) return operation.awaits->fired ? Progress::done : Progress::none;
  if (operation.fires) {
    operation.fires->fired = true;
    operation.fires->time = Clock::now();
    if (operation.fires->wanted) --demand_;
    return Progress::done;
  }
  Progress progress = Progress::none;
  in_body_ = true;
  lock.unlock();
  try {
    progress = operation.body();
    lock.lock();
  } catch (const Misuse& misuse) {
    lock.lock();
    Machine::instance().violate(*this, fmt::format("in {}: {}", operation.name, misuse.text));
  } catch (const std::exception& error) {
    lock.lock();
    Machine::instance().fail(*this, fmt::format("{}: {}", operation.name, error.what()));
  }
  in_body_ = false;
  return progress;
}

void Gpu::drop_work() {
  for (CUstream_st& stream : streams_) stream.queue.clear();
  demand_ = 0;
}

}  // namespace troupe::standin
