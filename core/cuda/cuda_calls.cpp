#include "core/cuda/cuda_calls.hpp"

#include "core/cuda/cuda_stream.hpp"
#include "core/error.hpp"

namespace troupe::cuda {

void check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  // The runtime keeps the error for this thread, where the next launch would take it for its own.
  cudaGetLastError();
  throw RunError("{} failed: {} ({})", what, cudaGetErrorString(status), cudaGetErrorName(status));
}

Work::Work(Stream& stream, const char* name) : stream_(CudaStream::from(stream)), name_(name) {
  stream_.device().make_current();
  if (stream_.device().tracer() == nullptr) return;
  enqueued_at_ = Span::now();
  begin_ = stream_.mark(Timing::on);
}

Work::~Work() {
  if (!begin_) return;
  CudaDevice& device = stream_.device();
  const Tracer::Interval interval{name_, begin_, stream_.mark(Timing::on), enqueued_at_};
  device.poller().notify(interval.end, [tracer = device.tracer(), interval](const std::exception_ptr& error) {
    if (!error) tracer->add(interval);
  });
}

cudaStream_t Work::handle() const { return stream_.handle(); }

}  // namespace troupe::cuda
