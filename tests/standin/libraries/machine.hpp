// The stand-in's state for the whole process: its options, GPUs, memory, counts and violations.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>

#include "tests/standin/libraries/gpu.hpp"
#include "tests/standin/libraries/memory.hpp"
#include "tests/standin/libraries/standin.hpp"

namespace troupe::standin {

constexpr int most_gpus = 16;

// The error that a failed GPU gives for every call. Its text is the reason.
constexpr cudaError_t context_error = cudaErrorLaunchFailure;

// Thrown inside a call of the stand-in's, which reports it as a violation.
struct Misuse {
  std::string text;
};

// What the runtime keeps for each thread.
struct ThreadState {
  int gpu = 0;
  bool gpu_chosen = false;  // Until it is, the runtime falls back on GPU 0, which hides a missing choice.
  cudaError_t last_error = cudaSuccess;
};

ThreadState& this_thread();

// One mutex guards all of it. Work runs with the mutex released.
class Machine {
 public:
  using Lock = std::unique_lock<std::mutex>;

  // It is never destroyed, because the GPUs' threads outlive main().
  static Machine& instance();

  Lock lock() { return Lock(mutex_); }

  // The rest needs the lock.
  Gpu& gpu(int index);
  Gpu& current_gpu() { return gpu(this_thread().gpu); }
  void reset(Lock& lock, const Options& new_options);
  void fail(Gpu& gpu, const std::string& reason);
  void violate(Gpu& gpu, const std::string& text);
  const char* failure_text() const { return failure_text_; }

  // Throws Misuse unless it is a live stream of the current GPU that may take work now.
  CUstream_st& stream_for_work(cudaStream_t stream);

  // Throws Misuse unless the range lies in one allocation of the current GPU and starts on a multiple.
  void require_device_memory(const void* data, size_t bytes, size_t alignment, std::string_view what);

  Options options;
  // Enqueues a kernel or a matmul, and counts it. The name must be a literal.
  void launch(CUstream_st& stream, const char* name, std::function<void()> body);

  Counts counts;
  std::map<std::string_view, int64_t> work;  // As Options::dry describes it.
  Allocations allocations;
  std::vector<std::string> violations;

 private:
  Machine();
  void at_exit();

  std::mutex mutex_;
  std::array<std::unique_ptr<Gpu>, most_gpus> gpus_;
  std::list<std::string> failure_texts_;  // Callers keep pointers into these.
  const char* failure_text_ = nullptr;    // The first since the last reset.
  std::optional<std::string> counts_prefix_;
};

}  // namespace troupe::standin
