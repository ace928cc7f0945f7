// The host's processors as a Device.
#pragma once

#include <functional>

#include "core/cpu/thread_pool.hpp"
#include "core/device.hpp"
#include "core/kernel_watch.hpp"
#include "core/trace.hpp"

namespace troupe {

struct CpuOptions {
  int threads = 1;
  Trace* trace = nullptr;
  KernelWatch* watch = nullptr;
  // Called on a stream's thread before each piece of work. Tests put delays here.
  std::function<void(std::string_view stream)> before_work;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(CpuOptions options = {});

  Buffer allocate(Memory memory, DType dtype, int64_t size, std::string_view purpose) override;
  std::unique_ptr<Stream> make_stream(std::string name) override;

  ThreadPool& pool() { return pool_; }
  const CpuOptions& options() const { return options_; }

 private:
  CpuOptions options_;
  ThreadPool pool_;
};

}  // namespace troupe
