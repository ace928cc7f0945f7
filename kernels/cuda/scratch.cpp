#include "kernels/cuda/scratch.hpp"

#include <bit>

namespace troupe::cuda {

void* Scratch::take_bytes(int64_t bytes) {
  if (buffers_.empty() || buffers_.back().view().bytes() < bytes) {
    constexpr uint64_t least = 4096;
    const auto size = static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(bytes, least)));
    buffers_.push_back(device_.allocate(Memory::device, DType::u8, size, "the kernels' scratch"));
  }
  return buffers_.back().view().data;
}

}  // namespace troupe::cuda
