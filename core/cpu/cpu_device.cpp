#include "core/cpu/cpu_device.hpp"

#include <sys/mman.h>

#include "core/cpu/cpu_stream.hpp"
#include "core/error.hpp"

namespace troupe {

CpuDevice::CpuDevice(CpuOptions options) : options_(std::move(options)), pool_(options_.threads) {}

Buffer CpuDevice::allocate(Memory /*memory*/, DType dtype, int64_t size, std::string_view purpose) {
  const int64_t bytes = std::max<int64_t>(size * size_of(dtype), 1);
  void* data = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED)
    throw OutOfMemory("out of memory: cannot allocate {} MiB for {}", bytes >> 20, purpose);
  // Huge pages make first touches and strided reads cheaper. The kernel is free to decline.
  ::madvise(data, bytes, MADV_HUGEPAGE);
  return {View::vector(data, dtype, size), [bytes](void* memory) { ::munmap(memory, bytes); }};
}

std::unique_ptr<Stream> CpuDevice::make_stream(std::string name) {
  return std::make_unique<CpuStream>(*this, std::move(name));
}

}  // namespace troupe
