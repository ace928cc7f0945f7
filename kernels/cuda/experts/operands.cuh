// How the operands of a grouped matmul reach the tensor cores.
//
// An operand has a breadth, which is the tile's rows or its columns, and a depth, over which products are
// summed. A loader brings it to shared memory in slices of 128 × 32, with zeros where the operand has ended.
// A slice lies as it does in global memory, but for the order of each row's 16-byte chunks, which puts any
// column of eight chunks in all of the banks.
#pragma once

#include "kernels/cuda/experts/tile_order.cuh"

namespace troupe::cuda::experts {

constexpr int slice_breadth = 128;
constexpr int slice_depth = 32;
constexpr uint32_t slice_bytes = 2 * slice_breadth * slice_depth;
constexpr int loading_threads = 4 * warp_size;
constexpr int chunk_size = 8;

// A warp takes every other 16 of a slice's breadth, and of those 16 × 16 at a time, as four matrices of 8
// × 8. This is the one for which a lane gives ldmatrix an address, counted in matrices from the slice's
// corner.
struct LaneMatrix {
  unsigned across;
  unsigned deep;
};

// For an operand whose rows run along the depth.
class DepthwiseLoader {
 public:
  // Takes `count` rows from `first`.
  __device__ __forceinline__ DepthwiseLoader(const kernel::SlotRows& source, int first, int count, int depth)
      : rows_left_(count - own_row()), depth_left_(depth - own_chunk() * chunk_size) {
    TROUPE_UNROLL
    for (int i = 0; i < copies; ++i) {
      const int row = row_of(source, first + std::min(own_row() + i * rows_at_once, count - 1));
      from_[i] = at<uint16_t>(source.matrix, row, own_chunk() * chunk_size);
    }
  }

  __device__ __forceinline__ void start_next(uint32_t slice) {
    TROUPE_UNROLL
    for (int i = 0; i < copies; ++i) {
      ptx::start_copy<uint4>(slice + place_of(own_row(), own_chunk()) + i * rows_at_once * row_bytes,
                             from_[i], depth_left_ > 0 && i * rows_at_once < rows_left_);
      from_[i] += slice_depth;
    }
    depth_left_ -= slice_depth;
  }

  __device__ static uint32_t lane_place(LaneMatrix own) {
    return place_of(8 * own.across + threadIdx.x % 8, own.deep);
  }

  // The warp's `block`th 16 of the breadth, in one half of the depth. `place` is the slice's plus lane_place.
  __device__ __forceinline__ static ptx::Matrices read(uint32_t place, int block, int half) {
    return ptx::ldmatrix<false>((place ^ half * 32) + block * 32 * row_bytes);
  }

 private:
  static constexpr uint32_t row_bytes = 2 * slice_depth;
  static constexpr int chunks = slice_depth / chunk_size;
  static constexpr int rows_at_once = loading_threads / chunks;
  static constexpr int copies = slice_breadth / rows_at_once;

  __device__ static int own_row() { return static_cast<int>(threadIdx.x / chunks); }
  __device__ static int own_chunk() { return static_cast<int>(threadIdx.x % chunks); }

  // Two rows span the banks.
  __device__ static uint32_t place_of(unsigned row, unsigned chunk) {
    return row * row_bytes + (chunk ^ row / 2 % chunks) * 16;
  }

  const uint16_t* from_[copies];
  int rows_left_;
  int depth_left_;
};

// For an operand whose rows run along the breadth. Eight threads copy a cache line, and each has two rows.
class BreadthwiseLoader {
 public:
  // Takes `depth` rows from `first`, and of each `cols` elements from `col`.
  __device__ __forceinline__ BreadthwiseLoader(const kernel::SlotRows& source, int first, int depth, int col,
                                               int cols)
      : source_(source),
        from_(at<uint16_t>(source.matrix, 0, col + own_chunk() * chunk_size)),
        next_(first + own_row()),
        end_(first + depth),
        cols_left_(cols - own_chunk() * chunk_size) {
    look_up_rows();
  }

  __device__ __forceinline__ void start_next(uint32_t slice) {
    TROUPE_UNROLL
    for (int i = 0; i < own_rows; ++i) {
      const uint32_t to = slice + place_of(own_row(), own_chunk()) + i * rows_at_once * row_bytes;
      const uint16_t* from = from_ + rows_[i] * source_.matrix.stride;
      TROUPE_UNROLL
      for (int col = 0; col < slice_breadth; col += 8 * chunk_size)
        ptx::start_copy<uint4>(to + 2 * col, from + col, next_ + i * rows_at_once < end_ && col < cols_left_);
    }
    next_ += slice_depth;
    look_up_rows();
  }

  __device__ static uint32_t lane_place(LaneMatrix own) {
    return place_of(8 * own.deep + threadIdx.x % 8, own.across);
  }

  // As DepthwiseLoader's.
  __device__ __forceinline__ static ptx::Matrices read(uint32_t place, int block, int half) {
    return ptx::ldmatrix<true>((place ^ block % 2 * 64) + block / 2 * 128 + half * 16 * row_bytes);
  }

 private:
  static constexpr uint32_t row_bytes = 2 * slice_breadth;
  static constexpr int rows_at_once = loading_threads / 8;
  static constexpr int own_rows = slice_depth / rows_at_once;

  __device__ static int own_row() { return static_cast<int>(threadIdx.x / 8); }
  __device__ static int own_chunk() { return static_cast<int>(threadIdx.x % 8); }

  __device__ static uint32_t place_of(unsigned row, unsigned chunk) {
    return row * row_bytes + (chunk ^ row % 8) * 16;
  }

  // A slice ahead, so that no copy waits for its row's index.
  __device__ __forceinline__ void look_up_rows() {
    TROUPE_UNROLL
    for (int i = 0; i < own_rows; ++i) {
      rows_[i] = next_ + i * rows_at_once;
      if (source_.rows.present() && rows_[i] < end_) rows_[i] = index_at(source_.rows, rows_[i]);
    }
  }

  const kernel::SlotRows source_;
  const uint16_t* from_;
  int next_;
  int end_;
  int cols_left_;
  int rows_[own_rows];
};

// Packed weights have been decoded by now.
template <bool Transposed>
__device__ __forceinline__ auto weight_loader(const kernel::GroupedMatmul& call, const Tile& tile) {
  const kernel::SlotRows weights{call.weights};
  if constexpr (Transposed) {
    const int first = tile.expert * static_cast<int>(call.output.cols) + tile.col;
    return DepthwiseLoader(weights, first, tile.cols, tile.depth);
  } else {
    return BreadthwiseLoader(weights, tile.expert * tile.depth, tile.depth, tile.col, tile.cols);
  }
}

}  // namespace troupe::cuda::experts
