// troupe's own attention on tensor cores, in bf16 and f16.
//
// A block owns a tile of tokens of one head, as DocumentTiles cuts them, and streams the tokens that they
// meet through shared memory. Every sum has one owner and a fixed order. It shares no code with the general
// attention, against which it is checked, except for reading sinks and summing their gradient.
#pragma once

#include "kernels/attention.hpp"
#include "kernels/cuda/gpu_traits.hpp"
#include "kernels/cuda/queue.hpp"
#include "kernels/cuda/scratch.hpp"

namespace troupe::cuda::flash {

// A block's tiles of the widest heads take 97 KiB, which SM75 lacks.
inline int64_t largest_head_size(const GpuTraits& gpu) { return gpu.shared_bytes >= (97 << 10) ? 512 : 256; }

inline bool takes(const kernel::Attention& call, const GpuTraits& gpu) {
  return gpu.has_tensor_cores_for(call.query.dtype) && call.pattern.head_size <= largest_head_size(gpu);
}

// Any strides and addresses will do, but those that kernel::has_aligned_rows refuses are slow.
void run(const Queue& queue, const GpuTraits& gpu, const kernel::Attention& call);
void run(const Queue& queue, const GpuTraits& gpu, Scratch& scratch, const kernel::AttentionBackward& call);

}  // namespace troupe::cuda::flash
