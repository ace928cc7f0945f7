// The memory of one trial on a GPU, and the record in which its comparing kernels leave what they find.
#pragma once

#include <vector>

#include "core/device.hpp"
#include "kernels/cuda/queue.hpp"
#include "kernels/trials.hpp"

namespace troupe::cuda {

// All zeros at first.
struct Findings {
  int32_t compared = 0;  // A trial in which nothing ran must not pass.
  int32_t wrong = 0;     // If so, the rest is about one of the wrong elements.
  int32_t row = 0;
  int32_t col = 0;
  float got = 0;
  float right = 0;
};

class CheckBench {
 public:
  CheckBench(Device& device, cudaStream_t stream);

  const Queue& queue() const { return queue_; }
  Findings* findings() const { return findings_.as<Findings>(); }

  // A row of NaNs. Its address is as aligned as that of `like`.
  View allocate(const View& like, int64_t size);
  View upload(const std::vector<int32_t>& values);
  void poison(const View& memory) const;

  // Enqueues `work` and waits for it. A library that fails to launch is a defect, and a fault throws
  // RunError.
  Defect attempt(const std::function<void()>& work) const;

  // Waits for the comparisons since the last call, of a result with this name.
  Defect judge(std::string_view result) const;

 private:
  View take(Memory memory, DType dtype, int64_t size);
  void synchronize() const;

  Device& device_;
  const Queue queue_;
  std::vector<Buffer> buffers_;
  const View findings_;
  const View host_findings_;
};

}  // namespace troupe::cuda
