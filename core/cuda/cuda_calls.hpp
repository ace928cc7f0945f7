// What the module's other folders need to call CUDA on a stream.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>

#include "core/stream.hpp"
#include "core/trace.hpp"

namespace troupe::cuda {

class CudaStream;
class Event;

// Throws RunError, naming `what` and the reason.
void check(cudaError_t status, std::string_view what);

// Brackets one piece of work. It makes the stream's GPU current on this thread, and gives the work a span
// if there is a trace. The name must be a literal.
class Work {
 public:
  Work(Stream& stream, const char* name, WorkSize size = {});
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;
  ~Work();

  cudaStream_t handle() const;

 private:
  CudaStream& stream_;
  const char* name_;
  WorkSize size_;
  std::shared_ptr<Event> begin_;  // Only with a trace.
  int64_t enqueued_at_ = 0;       // The host's time before and after that event was recorded.
  int64_t begun_at_ = 0;
};

}  // namespace troupe::cuda
