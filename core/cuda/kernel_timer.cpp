#include "core/cuda/kernel_timer.hpp"

namespace troupe::cuda {

void KernelTimer::end() {
  const std::shared_ptr<Event> end = stream_.mark(Timing::on);
  CudaDevice& device = stream_.device();
  device.poller().notify(end, [watch = device.observers().watch, time = untimed_, begin = begin_,
                               end](const std::exception_ptr& error) {
    float milliseconds = 0;
    if (!error && cudaEventElapsedTime(&milliseconds, begin->handle(), end->handle()) == cudaSuccess)
      watch->note_time({time.kind, time.work, milliseconds / 1000});
  });
}

}  // namespace troupe::cuda
