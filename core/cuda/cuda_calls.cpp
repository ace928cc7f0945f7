#include "core/cuda/cuda_calls.hpp"

#include "core/cuda/cuda_stream.hpp"
#include "core/device_error.hpp"

namespace troupe::cuda {

void check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  // The runtime keeps the error for this thread, where the next launch would take it for its own.
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory("{} failed: out of memory", what);
  throw DeviceError("{} failed: {} ({})", what, cudaGetErrorString(status), cudaGetErrorName(status));
}

Work::Work(Stream& stream, const char* name, WorkSize size)
    : stream_(CudaStream::from(stream)), name_(name), size_(std::move(size)) {
  stream_.device().make_current();
  if (stream_.device().tracer() == nullptr) return;
  enqueued_at_ = Span::now();
  begin_ = stream_.mark(Timing::on);
  begun_at_ = Span::now();
}

Work::~Work() {
  if (!begin_) return;
  CudaDevice& device = stream_.device();
  const int64_t enqueueing = Span::now() - begun_at_;
  const Tracer::Interval interval{name_,        begin_,     stream_.mark(Timing::on),
                                  enqueued_at_, enqueueing, std::move(size_)};
  device.poller().notify(interval.end, [tracer = device.tracer(), interval](const std::exception_ptr& error) {
    if (!error) tracer->add(interval);
  });
}

cudaStream_t Work::handle() const { return stream_.handle(); }

}  // namespace troupe::cuda
