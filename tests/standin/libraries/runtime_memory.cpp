// The CUDA runtime's calls that allocate, copy and fill memory.
#include <cstring>

#include "tests/standin/libraries/runtime_call.hpp"

using namespace troupe::standin;

namespace {

enum class Place { device, pinned, pageable };

Place place_of(Machine& machine, const void* data, size_t bytes, std::string_view what) {
  if (data == nullptr) throw Misuse{fmt::format("{} is null", what)};
  const Allocation* allocation = machine.allocations.find(data);
  if (allocation == nullptr) return Place::pageable;
  if (!allocation->pinned) {
    machine.require_device_memory(data, bytes, 1, what);
    return Place::device;
  }
  if (!allocation->holds(data, bytes))
    throw Misuse{fmt::format("{}, of {} bytes, runs past the end of its allocation", what, bytes)};
  return Place::pinned;
}

void check_direction(cudaMemcpyKind kind, Place source, Place target) {
  const bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
  const bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
  if (kind != cudaMemcpyDefault &&
      (from_device != (source == Place::device) || to_device != (target == Place::device)))
    throw Misuse{"the direction does not fit the pointers"};
}

cudaError_t allocate(const char* name, void** data, size_t bytes, bool pinned) {
  return runtime_call(name, [&](Machine& machine, Machine::Lock&) {
    if (!this_thread().gpu_chosen) throw Misuse{"this thread has not called cudaSetDevice"};
    const int gpu = this_thread().gpu;
    const size_t used = pinned ? 0 : machine.allocations.device_bytes(gpu);
    *data = nullptr;
    if (bytes == 0) return cudaSuccess;
    if (used + bytes <= static_cast<size_t>(machine.options.memory))
      *data = machine.allocations.allocate(bytes, gpu, pinned);
    if (*data == nullptr) return cudaErrorMemoryAllocation;
    ++machine.counts.allocations;
    return cudaSuccess;
  });
}

// As on a real GPU, it first waits for all work.
cudaError_t release(const char* name, void* data, bool pinned) {
  return runtime_call(name, OnFailedGpu::proceed, [&](Machine& machine, Machine::Lock& lock) {
    if (data == nullptr) return cudaSuccess;
    const Allocation* allocation = machine.allocations.find(data);
    if (allocation == nullptr || allocation->data != data || allocation->pinned != pinned)
      throw Misuse{"the pointer is not one that the matching call gave out"};
    machine.gpu(allocation->gpu).finish_all(lock);
    machine.allocations.release(*allocation);
    ++machine.counts.frees;
    return cudaSuccess;
  });
}

}  // namespace

cudaError_t cudaMalloc(void** devPtr, size_t size) { return allocate(__func__, devPtr, size, false); }
cudaError_t cudaFree(void* devPtr) { return release(__func__, devPtr, false); }

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned int /*flags*/) {
  return allocate(__func__, pHost, size, true);
}
cudaError_t cudaFreeHost(void* ptr) { return release(__func__, ptr, true); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return runtime_call(__func__, [&](Machine& machine, Machine::Lock&) {
    *total = machine.options.memory;
    *free = *total - machine.allocations.device_bytes(this_thread().gpu);
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return runtime_call(__func__, [&](Machine& machine, Machine::Lock& lock) {
    CUstream_st& queue = machine.stream_for_work(stream);
    if (count == 0) return cudaSuccess;
    const Place source = place_of(machine, src, count, "the source");
    const Place target = place_of(machine, dst, count, "the target");
    check_direction(kind, source, target);
    const auto* from = static_cast<const std::byte*>(src);
    auto* to = static_cast<std::byte*>(dst);
    if (from < to + count && to < from + count) throw Misuse{"the source and the target overlap"};

    Gpu& gpu = machine.current_gpu();
    machine.work[target != Place::device   ? "bytes to the host"
                 : source != Place::device ? "bytes from the host"
                                           : "bytes within the GPU"] += static_cast<int64_t>(count);
    gpu.push_work(queue, "a copy", [=] { std::memcpy(to, from, count); });
    if (source == Place::pageable || target == Place::pageable) {
      // The real runtime may hold the host until the stream gets there.
      ++machine.counts.pageable_copies;
      const auto end = std::make_shared<Recording>();
      gpu.push(queue, {.fires = end});
      gpu.finish(lock, [&] { return end->fired; });
    }
    return cudaSuccess;
  });
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  return runtime_call(__func__, [&](Machine& machine, Machine::Lock&) {
    CUstream_st& queue = machine.stream_for_work(stream);
    if (count == 0) return cudaSuccess;
    if (place_of(machine, devPtr, count, "the target") == Place::pageable)
      throw Misuse{"the target is pageable host memory"};
    machine.work["bytes filled"] += static_cast<int64_t>(count);
    machine.current_gpu().push_work(queue, "a fill", [=] { std::memset(devPtr, value, count); });
    return cudaSuccess;
  });
}
