#include "kernels/gpu_options.hpp"

namespace troupe {
namespace {

constexpr int64_t mebibyte = 1 << 20;

}  // namespace

bool GpuChoices::wants_cudnn(int capability) const {
  if (batch_invariant) return false;
  if (attention != AttentionPath::automatic) return attention == AttentionPath::cudnn;
  return capability / 10 == 9 || capability / 10 == 10;
}

// Backward keeps the queries' gradient in f32, and those of keys and values for each query head. A fixed
// order also stores every score's gradient. On the GPUs that get cuDNN only on request, each document is
// padded to the longest.
int64_t GpuChoices::cudnn_memory_limit(const kernel::Attention& call) const {
  const int64_t elements = call.query.size();
  return 16 * mebibyte + 12 * elements + 16 * call.key.size() + (deterministic ? 512 * mebibyte : 0) +
         (attention == AttentionPath::cudnn ? std::max(1024 * mebibyte, 32 * elements) : 0);
}

// The scratch's largest users are flash attention and decoded weights, with 64 MiB. The buffers that it
// outgrew come to less.
int64_t GpuChoices::fixed_memory() const { return matmul_workspace + 128 * mebibyte; }

}  // namespace troupe
