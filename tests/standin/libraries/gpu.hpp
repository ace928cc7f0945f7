// One stand-in GPU: its streams, and the thread that runs their work as late as it may.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>

namespace troupe::standin {

// One cudaEventRecord. An event refers to its latest.
struct Recording {
  bool fired = false;
  bool wanted = false;
  std::chrono::steady_clock::time_point time;
};

enum class Progress { none, some, done };

// An entry of a stream's queue. It has one of `body`, `fires` and `awaits`.
struct Operation {
  const char* name = "";
  std::function<Progress()> body;  // Called until it is done, without the machine's lock.
  std::shared_ptr<Recording> fires;
  std::shared_ptr<Recording> awaits;
  bool urgent = false;  // Peers wait for it, so it runs even if this host asks for nothing.
};

}  // namespace troupe::standin

struct CUstream_st {
  uint64_t preference = 0;  // The seeded priority.
  int priority = 0;         // The one that the program asked for, which a real GPU may ignore too.
  bool awaits_collective = false;
  bool destroyed = false;
  std::deque<troupe::standin::Operation> queue;
};

namespace troupe::standin {

// Every call needs the machine's lock.
class Gpu {
 public:
  using Lock = std::unique_lock<std::mutex>;

  explicit Gpu(int index);

  int index() const { return index_; }
  bool failed() const { return failed_; }
  void fail();
  void reset(Lock& lock);

  cudaStream_t create_stream(uint64_t seed, int priority);
  bool owns(cudaStream_t stream) const;

  void push(CUstream_st& stream, Operation operation);
  void push_work(CUstream_st& stream, const char* name, std::function<void()> body);

  // Has the GPU run until the recording fires.
  void want(Recording& recording);

  // These run the GPU at once, and return early if it fails.
  void finish(Lock& lock, const std::function<bool()>& finished);
  void finish_all(Lock& lock);

 private:
  void run();
  bool step(Lock& lock);
  Progress attempt(Lock& lock, Operation& operation);
  void drop_work();

  const int index_;
  std::list<CUstream_st> streams_;  // The preferred one first.
  uint64_t streams_created_ = 0;
  bool failed_ = false;
  bool in_body_ = false;
  int64_t demand_ = 0;  // Wanted recordings and urgent operations in the queues.
  std::list<const std::function<bool()>*> blocked_hosts_;
  std::chrono::steady_clock::time_point last_push_;
  std::condition_variable wake_gpu_;
  std::condition_variable wake_hosts_;
};

}  // namespace troupe::standin
