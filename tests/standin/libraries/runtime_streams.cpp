// The CUDA runtime's calls about streams and events, and kernel launches.
#include "tests/standin/libraries/runtime_call.hpp"

using namespace troupe::standin;

struct CUevent_st {
  int gpu = 0;
  bool timed = false;
  std::shared_ptr<Recording> latest;
};

namespace {

constexpr int highest_priority = -5;

// A real GPU takes an event that was never recorded for one that has fired.
const std::shared_ptr<Recording>& recording_of(cudaEvent_t event) {
  if (event == nullptr) throw Misuse{"the event is null"};
  if (event->gpu != this_thread().gpu) throw Misuse{fmt::format("the event belongs to GPU {}", event->gpu)};
  if (!event->latest) throw Misuse{"the event has never been recorded"};
  return event->latest;
}

}  // namespace

void troupe::standin::enqueue(cudaStream_t stream, const char* name, std::function<void()> body) {
  runtime_call(name, [&](Machine& machine, Machine::Lock&) {
    machine.launch(machine.stream_for_work(stream), name, std::move(body));
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  return runtime_call(__func__, [&](Machine&, Machine::Lock&) {
    *leastPriority = 0;
    *greatestPriority = highest_priority;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned int flags, int priority) {
  return runtime_call(__func__, [&](Machine& machine, Machine::Lock&) {
    if (flags != cudaStreamNonBlocking) throw Misuse{"the stream would synchronise with the default stream"};
    *pStream = machine.current_gpu().create_stream(machine.options.seed, priority);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned int flags) {
  return cudaStreamCreateWithPriority(pStream, flags, 0);
}

cudaError_t cudaStreamGetPriority(cudaStream_t hStream, int* priority) {
  return runtime_call(__func__, [&](Machine& machine, Machine::Lock&) {
    *priority = machine.stream_for_work(hStream).priority;
    return cudaSuccess;
  });
}

// The stream's work still runs.
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call(__func__, OnFailedGpu::proceed, [&](Machine& machine, Machine::Lock&) {
    machine.stream_for_work(stream).destroyed = true;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call(__func__, [&](Machine& machine, Machine::Lock& lock) {
    const auto end = std::make_shared<Recording>();
    machine.current_gpu().push(machine.stream_for_work(stream), {.fires = end});
    ++machine.counts.stream_synchronizations;
    machine.current_gpu().finish(lock, [&] { return end->fired; });
    return cudaSuccess;
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int /*flags*/) {
  return runtime_call(__func__, [&](Machine& machine, Machine::Lock&) {
    CUstream_st& waiter = machine.stream_for_work(stream);
    machine.current_gpu().push(waiter, {.awaits = recording_of(event)});
    return cudaSuccess;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int flags) {
  return runtime_call(__func__, [&](Machine&, Machine::Lock&) {
    *event = new CUevent_st{this_thread().gpu, (flags & cudaEventDisableTiming) == 0};
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call(__func__, [&](Machine& machine, Machine::Lock&) {
    CUstream_st& recorder = machine.stream_for_work(stream);
    if (event->gpu != this_thread().gpu) throw Misuse{fmt::format("the event belongs to GPU {}", event->gpu)};
    event->latest = std::make_shared<Recording>();
    machine.current_gpu().push(recorder, {.fires = event->latest});
    return cudaSuccess;
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return runtime_call(__func__, [&](Machine& machine, Machine::Lock&) {
    Recording& recording = *recording_of(event);
    machine.current_gpu().want(recording);
    return recording.fired ? cudaSuccess : cudaErrorNotReady;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return runtime_call(__func__, [&](Machine& machine, Machine::Lock& lock) {
    ++machine.counts.event_synchronizations;
    machine.current_gpu().finish(lock, [recording = recording_of(event)] { return recording->fired; });
    return cudaSuccess;
  });
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return runtime_call(__func__, [&](Machine&, Machine::Lock&) {
    const Recording& first = *recording_of(start);
    const Recording& last = *recording_of(end);
    if (!start->timed || !end->timed) throw Misuse{"an event was created without timing"};
    if (!first.fired || !last.fired) return cudaErrorNotReady;
    *ms = std::chrono::duration<float, std::milli>(last.time - first.time).count();
    return cudaSuccess;
  });
}
