// Collects what each stream of one rank did, and when.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace troupe {

// What a kernel is asked to do.
struct WorkSize {
  std::string shape;
  int64_t flops = 0;
  int64_t bytes = 0;  // Read and written, if each operand moves once.
};

struct Span {
  std::string track;
  std::string name;
  int64_t begin = 0;
  int64_t end = 0;
  WorkSize size;           // Of a kernel.
  int64_t enqueueing = 0;  // The time that the host took to hand the work to a GPU.

  // Nanoseconds on the host's steady clock, which all of its processes share.
  static int64_t now() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  }
};

class Trace {
 public:
  void add(Span span) {
    const std::lock_guard lock(mutex_);
    spans_.push_back(std::move(span));
  }

  // The spans added since the last call.
  std::vector<Span> take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(spans_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<Span> spans_;
};

}  // namespace troupe
