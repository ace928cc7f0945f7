// Watches the driver's count of used GPU memory, which measures any program alike, context and libraries
// included.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

namespace troupe::gpu_check {

class MemoryGauge {
 public:
  // Waits a moment for a first reading.
  explicit MemoryGauge(const std::string& gpu_id);
  MemoryGauge(const MemoryGauge&) = delete;
  MemoryGauge& operator=(const MemoryGauge&) = delete;

  // The most bytes that the GPU has gained since construction. 0 if the driver's NVML does not answer.
  int64_t peak() const { return *peak_; }

 private:
  // Shared with a thread that ends once it is the only owner. Nothing joins it, since a driver can hang.
  const std::shared_ptr<std::atomic<int64_t>> peak_ = std::make_shared<std::atomic<int64_t>>(0);
};

}  // namespace troupe::gpu_check
