// One GPU as a Device. It owns the pool of events and the thread that polls them.
#pragma once

#include "core/cuda/poller.hpp"
#include "core/cuda/tracer.hpp"
#include "core/device.hpp"

namespace troupe::cuda {

class CudaStream;

// Any thread may use it.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int gpu, Trace* trace = nullptr);
  ~CudaDevice() override;

  // Host memory is pinned. Allocating and releasing both may wait for the whole GPU.
  Buffer allocate(Memory memory, DType dtype, int64_t size, std::string_view purpose) override;

  // Streams whose names end in " group" carry collectives, and share the highest priority.
  std::unique_ptr<Stream> make_stream(std::string name) override;

  int gpu() const { return gpu_; }
  void make_current() const;

  const std::shared_ptr<EventPool>& events() const { return events_; }
  Poller& poller() { return poller_; }
  Tracer* tracer() { return tracer_ ? &*tracer_ : nullptr; }

 private:
  Buffer allocate_on_host(View shape, std::string_view purpose);
  Buffer allocate_on_device(View shape, std::string_view purpose);

  const int gpu_;
  const std::shared_ptr<EventPool> events_;
  std::optional<Tracer> tracer_;
  Poller poller_;
  std::unique_ptr<CudaStream> setup_stream_;  // Zeroes new buffers.
};

}  // namespace troupe::cuda
