// Attention by cuDNN's fused kernels, on packed rows, for the calls that cuDNN accepts.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <string>

#include "core/device.hpp"
#include "kernels/attention.hpp"

namespace troupe::cuda {

// It serves one stream. It gives the same results and the same log_sum as the general path, so either may
// run the backward of the other's forward.
class FusedAttention {
 public:
  virtual ~FusedAttention() = default;

  // As Kernels::prepare.
  virtual void prepare(const kernel::Attention& call) = 0;
  virtual void prepare(const kernel::AttentionBackward& call) = 0;

  // Returns false, having enqueued nothing, for a call that must take the general path.
  virtual bool launch(const kernel::Attention& call) = 0;
  virtual bool launch(const kernel::AttentionBackward& call) = 0;
};

// `note` is told once which path is in use, and why if it is the general one.
std::unique_ptr<FusedAttention> make_fused_attention(Device& device, int gpu, cudaStream_t stream,
                                                     std::function<void(const std::string&)> note);

// Such as "9.19.0", or empty if cuDNN is missing.
std::string cudnn_version();

}  // namespace troupe::cuda
