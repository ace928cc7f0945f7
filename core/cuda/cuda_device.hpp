// One GPU as a Device. It owns the pool of events and the thread that polls them.
#pragma once

#include "core/cuda/poller.hpp"
#include "core/cuda/tracer.hpp"
#include "core/device.hpp"
#include "core/kernel_watch.hpp"

namespace troupe::cuda {

class CudaStream;

struct Observers {
  Trace* trace = nullptr;
  KernelWatch* watch = nullptr;
  // This many of each stream's first kernels get an event each, so that the watch can name exactly which one
  // hangs. An event costs about as much as a small launch.
  int64_t singly_watched_kernels = 0;
};

// Any thread may use it.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int gpu, Observers observers = {});
  ~CudaDevice() override;

  // Host memory is pinned. Allocating and releasing both may wait for the whole GPU.
  Buffer allocate(Memory memory, DType dtype, int64_t size, std::string_view purpose) override;

  // Streams whose names end in " group" carry collectives, and share the highest priority.
  std::unique_ptr<Stream> make_stream(std::string name) override;

  int gpu() const { return gpu_; }
  void make_current() const;

  const std::shared_ptr<EventPool>& events() const { return events_; }
  const Observers& observers() const { return observers_; }
  Poller& poller() { return poller_; }
  Tracer* tracer() { return tracer_ ? &*tracer_ : nullptr; }

 private:
  Buffer allocate_on_host(View shape, std::string_view purpose);
  Buffer allocate_on_device(View shape, std::string_view purpose);

  const int gpu_;
  const Observers observers_;
  const std::shared_ptr<EventPool> events_;
  std::optional<Tracer> tracer_;
  Poller poller_;
  std::unique_ptr<CudaStream> setup_stream_;  // Zeroes new buffers.
};

}  // namespace troupe::cuda
