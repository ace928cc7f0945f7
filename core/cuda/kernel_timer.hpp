// Times one kernel on the GPU for the KernelWatch, by two events that nothing waits for.
#pragma once

#include "core/cuda/cuda_stream.hpp"

namespace troupe::cuda {

// Brackets the launch. The stream's device must have a watch.
class KernelTimer {
 public:
  KernelTimer(CudaStream& stream, KernelTime untimed)
      : stream_(stream), untimed_(untimed), begin_(stream.mark(Timing::on)) {}

  void end();

 private:
  CudaStream& stream_;
  const KernelTime untimed_;
  const std::shared_ptr<Event> begin_;
};

}  // namespace troupe::cuda
