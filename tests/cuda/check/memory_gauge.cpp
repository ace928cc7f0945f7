#include "tests/cuda/check/memory_gauge.hpp"

#include <algorithm>
#include <future>
#include <thread>

#include "core/cuda/nvml.hpp"

namespace troupe::gpu_check {
namespace {

void watch(const std::string& gpu_id, const std::shared_ptr<std::atomic<int64_t>>& peak,
           std::promise<void> started) {
  const cuda::Nvml nvml;
  const auto used = [&] {
    return static_cast<int64_t>(nvml.memory_of(gpu_id).value_or(cuda::Nvml::Memory{}).used);
  };
  // Growth counts from the lowest reading, as an earlier process's memory may still be on its way back.
  int64_t lowest = used();
  started.set_value();
  while (peak.use_count() > 1) {
    const int64_t now = used();
    lowest = std::min(lowest, now);
    *peak = std::max<int64_t>(*peak, now - lowest);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

}  // namespace

MemoryGauge::MemoryGauge(const std::string& gpu_id) {
  std::promise<void> started;
  const std::future<void> first_reading = started.get_future();
  std::thread(watch, gpu_id, peak_, std::move(started)).detach();
  first_reading.wait_for(std::chrono::seconds(3));
}

}  // namespace troupe::gpu_check
