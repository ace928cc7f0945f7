// Owns a cuBLASLt handle with its workspace, and says a row-major Matmul in its column-major terms.
#pragma once

#include <cublasLt.h>

#include <memory>
#include <vector>

#include "core/device.hpp"
#include "kernels/dense.hpp"

namespace troupe::cuda {

// The largest power of two, up to 256, that divides the operand's address and `step` elements.
uint32_t alignment_of(const View& operand, int64_t step = 0);

// With both operands transposed, a's rows are b's columns, which its stride bounds.
constexpr bool has_free_rows(const kernel::Matmul& call) { return !call.transpose_a || !call.transpose_b; }

constexpr kernel::Matmul with_rows(kernel::Matmul call, int64_t rows) {
  if (!has_free_rows(call)) return call;
  call.a.rows = rows;
  (call.transpose_a ? call.b : call.c).rows = rows;
  return call;
}

template <class Object>
using CublasPointer = std::unique_ptr<Object, cublasStatus_t (*)(Object*)>;

// It serves one stream. Calls have no empty side, and a bias has c's type and is aligned to 16 bytes.
class Cublas {
 public:
  using Algorithm = cublasLtMatmulAlgo_t;

  enum class Depth { any, whole };  // Whether an algorithm may split it among blocks.

  // Descriptors are made once, and then serve every call that differs from the first only in its addresses
  // and in its operands' counts of rows.
  class Descriptors {
   public:
    Descriptors(const kernel::Matmul& call, bool tf32);

   private:
    friend class Cublas;

    struct Layout {
      Layout(const View& view, int64_t count, int64_t step);

      CublasPointer<cublasLtMatrixLayoutOpaque_t> handle;
      int64_t rows;
    };

    void fit(const kernel::Matmul& call);

    CublasPointer<cublasLtMatmulDescOpaque_t> operation_;
    Layout a_;
    Layout b_;
    Layout c_;
  };

  // The device's GPU must be current.
  Cublas(Device& device, int64_t workspace_bytes);

  // A few algorithms for these shapes and alignments, best first. propose() and accepts() touch no operand.
  std::vector<Algorithm> propose(Descriptors& descriptors, const kernel::Matmul& call,
                                 Depth depth = Depth::any);
  bool accepts(Descriptors& descriptors, const kernel::Matmul& call, const Algorithm& algorithm);

  // Returns false, having enqueued nothing, if cuBLASLt declines after all.
  bool multiply(cudaStream_t stream, Descriptors& descriptors, const kernel::Matmul& call,
                const Algorithm& algorithm);

 private:
  Buffer workspace_;
  CublasPointer<cublasLtContext> handle_;
};

}  // namespace troupe::cuda
