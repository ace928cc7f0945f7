#include "tests/cuda/check/memory_gauge.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <future>
#include <thread>
#include <vector>

namespace troupe::gpu_check {
namespace {

// NVML comes with the driver, but its header is not in every toolkit. Its functions return 0 on success.
class Nvml {
 public:
  Nvml() : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL)) {
    unsigned count = 0;
    if (!call("nvmlInit_v2") || !call("nvmlDeviceGetCount_v2", &count)) return;
    for (unsigned index = 0; index < count; ++index) {
      void* gpu = nullptr;
      if (call("nvmlDeviceGetHandleByIndex_v2", index, &gpu)) gpus_.push_back(gpu);
    }
  }

  std::vector<int64_t> used() const {
    struct Memory {
      uint64_t total = 0;
      uint64_t free = 0;
      uint64_t used = 0;
    };
    std::vector<int64_t> bytes;
    for (void* gpu : gpus_) {
      Memory memory;
      bytes.push_back(call("nvmlDeviceGetMemoryInfo", gpu, &memory) ? static_cast<int64_t>(memory.used) : 0);
    }
    return bytes;
  }

 private:
  template <class... Arguments>
  bool call(const char* name, Arguments... arguments) const {
    void* function = library_ != nullptr ? dlsym(library_, name) : nullptr;
    return function != nullptr && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

  void* library_;
  std::vector<void*> gpus_;
};

void watch(const std::shared_ptr<std::atomic<int64_t>>& peak, std::promise<void> started) {
  const Nvml nvml;
  // Growth counts from the lowest reading, as an earlier process's memory may still be on its way back.
  std::vector<int64_t> lowest = nvml.used();
  started.set_value();
  while (peak.use_count() > 1) {
    const std::vector<int64_t> now = nvml.used();
    for (size_t gpu = 0; gpu < now.size(); ++gpu) {
      lowest[gpu] = std::min(lowest[gpu], now[gpu]);
      *peak = std::max<int64_t>(*peak, now[gpu] - lowest[gpu]);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

}  // namespace

MemoryGauge::MemoryGauge() {
  std::promise<void> started;
  const std::future<void> first_reading = started.get_future();
  std::thread(watch, peak_, std::move(started)).detach();
  first_reading.wait_for(std::chrono::seconds(3));
}

}  // namespace troupe::gpu_check
