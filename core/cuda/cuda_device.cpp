#include "core/cuda/cuda_device.hpp"

#include <cstring>

#include "core/cpu/thread_pool.hpp"
#include "core/cuda/cuda_calls.hpp"
#include "core/cuda/cuda_stream.hpp"
#include "core/environment.hpp"
#include "core/error.hpp"

namespace troupe::cuda {
namespace {

// An empty buffer still has an address, so that its view counts as present.
size_t bytes_for(View shape) { return std::max<int64_t>(shape.bytes(), 1); }

// One thread would take many seconds over an offloaded model.
void clear(std::byte* memory, int64_t bytes) {
  constexpr int64_t least_share = 64 << 20;
  const Partition shares{bytes, std::min<int64_t>(ceil_div(bytes, least_share), available_cores())};
  ThreadPool(static_cast<int>(shares.parts)).for_each(shares.parts, [&](int64_t share) {
    std::memset(memory + shares[share].begin, 0, shares[share].size());
  });
}

int64_t mebibytes(size_t bytes) { return ceil_div(static_cast<int64_t>(bytes), 1 << 20); }

}  // namespace

CudaDevice::CudaDevice(int gpu, Observers observers)
    : gpu_(gpu), observers_(observers), events_(std::make_shared<EventPool>(gpu)) {
  check(cudaSetDevice(gpu_), fmt::format("opening GPU {}", gpu_));
  setup_stream_ = std::make_unique<CudaStream>(*this, "setup", 0);
  if (observers.trace != nullptr) tracer_.emplace(*observers.trace, setup_stream_->mark(Timing::on));
}

CudaDevice::~CudaDevice() = default;

void CudaDevice::make_current() const { check(cudaSetDevice(gpu_), "selecting the GPU"); }

Buffer CudaDevice::allocate(Memory memory, DType dtype, int64_t size, std::string_view purpose) {
  make_current();
  const View shape = View::vector(nullptr, dtype, size);
  return memory == Memory::host ? allocate_on_host(shape, purpose) : allocate_on_device(shape, purpose);
}

Buffer CudaDevice::allocate_on_host(View shape, std::string_view purpose) {
  const size_t bytes = bytes_for(shape);
  check(cudaHostAlloc(&shape.data, bytes, cudaHostAllocPortable),
        fmt::format("pinning {} MiB of host memory for {}", mebibytes(bytes), purpose));
  clear(static_cast<std::byte*>(shape.data), static_cast<int64_t>(bytes));
  return {shape, [gpu = gpu_](void* data) {
            cudaSetDevice(gpu);
            cudaFreeHost(data);
          }};
}

Buffer CudaDevice::allocate_on_device(View shape, std::string_view purpose) {
  const size_t bytes = bytes_for(shape);
  const cudaError_t status = cudaMalloc(&shape.data, bytes);
  if (status == cudaErrorMemoryAllocation) {
    size_t available = 0;
    size_t total = 0;
    cudaMemGetInfo(&available, &total);
    cudaGetLastError();
    throw OutOfMemory("out of memory: cannot allocate {} MiB for {} on GPU {}, which has {} of {} MiB free",
                      mebibytes(bytes), purpose, gpu_, available >> 20, total >> 20);
  }
  const std::string what = fmt::format("allocating {} MiB for {} on GPU {}", mebibytes(bytes), purpose, gpu_);
  check(status, what);
  Buffer buffer(shape, [gpu = gpu_](void* data) {
    cudaSetDevice(gpu);
    cudaFree(data);
  });
  check(cudaMemsetAsync(shape.data, 0, bytes, setup_stream_->handle()), what);
  check(cudaStreamSynchronize(setup_stream_->handle()), what);
  return buffer;
}

std::unique_ptr<Stream> CudaDevice::make_stream(std::string name) {
  make_current();
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "asking for stream priorities");
  // A collective that waits for a free multiprocessor keeps every peer waiting too.
  const int priority = name.ends_with(" group") ? highest : lowest;
  return std::make_unique<CudaStream>(*this, std::move(name), priority);
}

}  // namespace troupe::cuda
