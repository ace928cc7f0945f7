#include "core/cuda/cuda_stream.hpp"

#include <future>

#include "core/cuda/cuda_calls.hpp"
#include "core/error.hpp"

namespace troupe::cuda {

CudaStream::CudaStream(CudaDevice& device, std::string name, int priority)
    : device_(device), past_({std::make_shared<Timeline>(std::move(name))}) {
  check(cudaStreamCreateWithPriority(&handle_, cudaStreamNonBlocking, priority), "creating a stream");
  if (KernelWatch* watch = device.observers().watch)
    log_ = std::make_shared<KernelLog>(past_.own().timeline->name(), *watch);
}

CudaStream::~CudaStream() {
  const auto drained = std::make_shared<std::promise<void>>();
  const std::future<void> future = drained->get_future();
  device_.poller().notify(mark(), [drained](const std::exception_ptr&) { drained->set_value(); });
  future.wait();
  cudaSetDevice(device_.gpu());
  cudaStreamDestroy(handle_);
}

CudaStream& CudaStream::from(Stream& stream) { return dynamic_cast<CudaStream&>(stream); }

std::shared_ptr<Event> CudaStream::mark(Timing timing) {
  auto event = std::make_shared<Event>(device_.events(), timing, handle_, past_);
  past_.advance();
  if (log_ && log_->add_event(event)) device_.poller().watch([log = log_] { return log->poll(); });
  return event;
}

void CudaStream::note_kernel(const char* name) {
  if (!log_) return;
  log_->add_kernel(name);
  if (kernels_++ < device_.observers().singly_watched_kernels) mark();
}

void CudaStream::fail(const std::exception_ptr& error) {
  past_.own().timeline->fail_from(past_.own().position, error);
}

template <class Enqueue>
void CudaStream::attempt(Enqueue enqueue) {
  if (failed()) return;
  try {
    enqueue();
  } catch (const RunError&) {
    fail(std::current_exception());
  }
}

void CudaStream::wait_for(const std::shared_ptr<Event>& event) {
  past_.include(event->past());
  if (log_) log_->add_wait(event);
  attempt([&] {
    device_.make_current();
    check(cudaStreamWaitEvent(handle_, event->handle(), cudaEventWaitDefault), "waiting for an event");
  });
}

void CudaStream::wait(const Fence& fence) { wait_for(Event::behind(fence)); }

void CudaStream::notify(const Fence& fence, Callback callback) {
  device_.poller().notify(Event::behind(fence), std::move(callback));
}

void CudaStream::copy(View from, View to) {
  TROUPE_ASSERT(from.contiguous() && to.contiguous() && from.bytes() == to.bytes());
  if (to.bytes() == 0 || from.data == to.data) return;
  attempt([&] {
    const Work work(*this, "copy");
    check(cudaMemcpyAsync(to.data, from.data, to.bytes(), cudaMemcpyDefault, handle_), "a copy");
  });
}

void CudaStream::zero(View view) {
  TROUPE_ASSERT(view.contiguous());
  if (view.bytes() == 0) return;
  attempt([&] {
    const Work work(*this, "zero");
    check(cudaMemsetAsync(view.data, 0, view.bytes(), handle_), "zeroing memory");
  });
}

}  // namespace troupe::cuda
