// Owns a cuBLASLt handle with its workspace, and says a row-major Matmul in its column-major terms.
#pragma once

#include <cublasLt.h>

#include <memory>
#include <optional>

#include "core/device.hpp"
#include "kernels/dense.hpp"

namespace troupe::cuda {

// The largest power of two, up to 256, that divides the operand's address.
uint32_t alignment_of(const View& operand);

// It serves one stream. Calls have no empty side, and a bias has c's type and is aligned to 16 bytes.
class Cublas {
 public:
  // `gpu` must be current.
  Cublas(Device& device, int gpu);

  // The best algorithm for these shapes and alignments, if there is any. It touches no operand.
  std::optional<cublasLtMatmulAlgo_t> choose(const kernel::Matmul& call);

  // Returns false, having enqueued nothing, if the algorithm does not suit the call.
  bool multiply(cudaStream_t stream, const kernel::Matmul& call, const cublasLtMatmulAlgo_t& algorithm);

 private:
  Buffer workspace_;
  std::unique_ptr<cublasLtContext, decltype(&cublasLtDestroy)> handle_;
};

}  // namespace troupe::cuda
