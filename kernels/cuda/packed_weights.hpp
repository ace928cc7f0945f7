// The kernels that read packed weights.
#pragma once

#include "kernels/cuda/queue.hpp"
#include "kernels/experts.hpp"

namespace troupe::cuda {

// Decodes the same box of each of some packed matrices.
struct Decoding {
  kernel::PackedFormat format;
  View weights;  // The matrices, one below the other.
  int64_t matrices = 1;
  View offsets;  // [matrices + 1, 1] i32; optional. An expert without slots is then left out.
  Box box;       // Its columns start on a multiple of 8.
  View output;   // The boxes, one below the other.
};

void decode(const Queue& queue, const Decoding& call);

// These multiply as they decode, so they move only the packed bytes, but use no tensor cores. Both take
// transposed weights: the first with at most so many rows, and the second reads an expert anew for each slot.
constexpr int most_fused_rows = 4;
void run_fused(const Queue& queue, const kernel::PackedMatmul& call);
void run_fused(const Queue& queue, const kernel::GroupedMatmul& call);

}  // namespace troupe::cuda
