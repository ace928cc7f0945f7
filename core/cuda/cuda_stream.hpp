// A non-blocking CUDA stream. Its calls never throw: a failure travels on its fences.
//
// Once the host knows of a failure, copies and collectives are skipped. Kernels, and whatever was enqueued
// before then, may still run, but no later fence reports success.
#pragma once

#include "core/cuda/cuda_device.hpp"
#include "core/cuda/event.hpp"
#include "core/cuda/kernel_log.hpp"

namespace troupe::cuda {

class CudaStream final : public Stream {
 public:
  // The GPU must be current.
  CudaStream(CudaDevice& device, std::string name, int priority);

  // Waits until the work is done or has failed, and the callbacks on this stream's fences have run.
  ~CudaStream() override;

  static CudaStream& from(Stream& stream);

  CudaDevice& device() const { return device_; }
  cudaStream_t handle() const { return handle_; }

  // What record() and wait() do, without the fence around the event.
  std::shared_ptr<Event> mark(Timing timing = Timing::off);
  void wait_for(const std::shared_ptr<Event>& event);

  // Tells the watch, if there is one, of a kernel that was just enqueued. The name must be a literal.
  void note_kernel(const char* name);

  // Fails the fences that are recorded from now on.
  void fail(const std::exception_ptr& error);
  bool failed() const { return past_.error() != nullptr; }

  void wait(const Fence& fence) override;
  void notify(const Fence& fence, Callback callback) override;
  void copy(View from, View to) override;
  void zero(View view) override;

 private:
  std::shared_ptr<Fence::Event> record_event() override { return mark(); }

  template <class Enqueue>
  void attempt(Enqueue enqueue);

  CudaDevice& device_;
  Past past_;  // What precedes the next event.
  cudaStream_t handle_ = nullptr;
  std::shared_ptr<KernelLog> log_;  // The poller may hold it for a moment longer.
  int64_t kernels_ = 0;
};

}  // namespace troupe::cuda
