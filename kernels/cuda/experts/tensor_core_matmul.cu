// Grouped matmuls on tensor cores. A block of 2 × 2 warps computes 128 × 128, and two blocks share a
// multiprocessor, so that one multiplies while the other starts or stores a tile.
//
// Warps take turns at the tile's rows and columns, 16 at a time, and skip each 32 past its edge. So an
// expert's last few slots, or LoRA's few columns, cost little and are still shared among the warps.
#include "kernels/cuda/experts/grouped_matmul.hpp"
#include "kernels/cuda/experts/operands.cuh"

namespace troupe::cuda::experts {
namespace {

constexpr int warp_blocks = slice_breadth / 32;  // A warp's 16s of rows, and of columns.

// A stage is a slice of each operand. Two blocks of three stages fit every GPU from SM80 on. SM75 has less
// shared memory, and no copies that could be in flight.
constexpr uint32_t stage_bytes = 2 * slice_bytes;
constexpr int stages = 3;
constexpr uint32_t ring_bytes(bool turing) { return (turing ? 2 : stages) * stage_bytes; }

__device__ unsigned warp_row() { return threadIdx.x / warp_size / 2; }
__device__ unsigned warp_col() { return threadIdx.x / warp_size % 2; }

// A warp's results, as mma leaves them.
struct WarpSums {
  float blocks[warp_blocks][2 * warp_blocks][4];
};

// A warp's operands for half of a stage's depth. Without Whole, only the 32s that reach into the tile count.
template <class T, class Left, class Right, bool Whole>
class Fragments {
 public:
  __device__ __forceinline__ explicit Fragments(const Tile& tile) : rows_(tile.rows), cols_(tile.cols) {}

  __device__ __forceinline__ void read(uint32_t stage, int half) {
    const unsigned matrix = threadIdx.x % warp_size / 8;
    const uint32_t left = stage + Left::lane_place({2 * warp_row() + matrix % 2, matrix / 2});
    const uint32_t right = stage + slice_bytes + Right::lane_place({2 * warp_col() + matrix / 2, matrix % 2});
    TROUPE_UNROLL
    for (int i = 0; i < warp_blocks; ++i) {
      if (has_rows(i)) left_[i] = Left::read(left, i, half);
      if (has_cols(i)) right_[i] = Right::read(right, i, half);
    }
  }

  __device__ __forceinline__ void add_product_to(WarpSums& sums) const {
    TROUPE_UNROLL
    for (int i = 0; i < warp_blocks; ++i) {
      if (!has_rows(i)) break;
      TROUPE_UNROLL
      for (int j = 0; j < warp_blocks; ++j) {
        if (!has_cols(j)) break;
        ptx::mma<T>(sums.blocks[i][2 * j], left_[i], right_[j].words[0], right_[j].words[1]);
        ptx::mma<T>(sums.blocks[i][2 * j + 1], left_[i], right_[j].words[2], right_[j].words[3]);
      }
    }
  }

 private:
  __device__ bool has_rows(int block) const { return Whole || 32 * block < rows_; }
  __device__ bool has_cols(int block) const { return Whole || 32 * block < cols_; }

  int rows_;
  int cols_;
  ptx::Matrices left_[warp_blocks] = {};
  ptx::Matrices right_[warp_blocks] = {};
};

template <class Left, class Right>
__device__ __forceinline__ void start_stage(uint32_t stage, Left& left, Right& right) {
  left.start_next(stage);
  right.start_next(stage + slice_bytes);
  ptx::cp_async_commit();
}

// SM75's copies pass through registers, which leaves none for reading ahead.
template <class T, bool Whole, class Left, class Right>
__device__ __forceinline__ void add_stages_on_turing(WarpSums& sums, const Tile& tile, Left& left,
                                                     Right& right) {
  uint32_t stage = 0;
  TROUPE_KEEP_LOOP
  for (int depth_left = tile.depth; depth_left > 0; depth_left -= slice_depth, stage ^= stage_bytes) {
    Fragments<T, Left, Right, Whole> fragments(tile);
    TROUPE_KEEP_LOOP
    for (int half = 0; half < 2; ++half) {
      fragments.read(stage, half);
      fragments.add_product_to(sums);
    }
    __syncthreads();
    start_stage(stage, left, right);
  }
}

// Each half of a stage is read while the half before it is multiplied. So at the barrier all warps have the
// rest of the stage in registers, and it can be filled again at once.
template <class T, bool Whole, class Left, class Right>
__device__ __forceinline__ void add_stages(WarpSums& sums, const Tile& tile, Left& left, Right& right) {
  if (ptx::is_turing()) return add_stages_on_turing<T, Whole>(sums, tile, left, right);
  Fragments<T, Left, Right, Whole> first(tile);
  Fragments<T, Left, Right, Whole> second(tile);
  uint32_t stage = 0;
  first.read(stage, 0);
  TROUPE_KEEP_LOOP
  for (int depth_left = tile.depth; depth_left > 0; depth_left -= slice_depth) {
    second.read(stage, 1);
    first.add_product_to(sums);
    ptx::cp_async_wait<stages - 2>();
    __syncthreads();
    const uint32_t next = stage + stage_bytes == ring_bytes(false) ? 0 : stage + stage_bytes;
    first.read(next, 0);
    start_stage(stage, left, right);
    second.add_product_to(sums);
    stage = next;
  }
}

template <class T, class Left, class Right>
__device__ __forceinline__ void add_tile_product(WarpSums& sums, const Tile& tile, Left left, Right right) {
  __syncthreads();  // The block's last tile has left shared memory.
  TROUPE_KEEP_LOOP
  for (uint32_t stage = 0; stage < ring_bytes(ptx::is_turing()); stage += stage_bytes)
    start_stage(stage, left, right);
  ptx::cp_async_wait<stages - 1>();
  __syncthreads();
  if (std::min(tile.rows, tile.cols) > slice_breadth - 32) {
    add_stages<T, true>(sums, tile, left, right);
  } else {
    add_stages<T, false>(sums, tile, left, right);
  }
  ptx::cp_async_wait_all();
}

// Sums pass through shared memory, half of the tile at a time, so that a warp stores whole rows.
constexpr int table_rows = slice_breadth / 2;
static_assert(table_rows * slice_breadth * sizeof(float) <= ring_bytes(true));

// Four neighbouring rows have a run of eight columns in different banks.
__device__ float* table_at(unsigned row, unsigned col) {
  return shared_memory<float>() + row * slice_breadth + (col ^ row % 4 * 8);
}

__device__ __forceinline__ void fill_table(const WarpSums& sums, int half) {
  const unsigned lane = threadIdx.x % warp_size;
  TROUPE_UNROLL
  for (int j = 0; j < 2 * warp_blocks; ++j) {
    float* top =
        table_at(16 * warp_row() + lane / 4, 16 * warp_col() + j % 2 * 8 + lane % 4 * 2) + j / 2 * 32;
    TROUPE_UNROLL
    for (int i = 0; i < warp_blocks / 2; ++i) {
      const float(&block)[4] = sums.blocks[half * warp_blocks / 2 + i][j];
      *reinterpret_cast<float2*>(top + 32 * i * slice_breadth) = {block[0], block[1]};
      *reinterpret_cast<float2*>(top + (32 * i + 8) * slice_breadth) = {block[2], block[3]};
    }
  }
}

// All of a half's base is asked for before any of it is needed. With few slots, that traffic is most of a
// weight gradient's time.
template <class Result>
__device__ __forceinline__ void store_tile(const WarpSums& sums, const Tile& tile, const TileTarget& target) {
  constexpr int size = pack_size<Result>;
  constexpr int across = slice_breadth / size;
  constexpr int rows_at_once = loading_threads / across;
  constexpr int packs = table_rows / rows_at_once;
  const auto own_row = static_cast<int>(threadIdx.x / across);
  const auto col = static_cast<int>(threadIdx.x % across * size);
  TROUPE_UNROLL
  for (int half = 0; half < 2; ++half) {
    if (half * table_rows >= tile.rows) break;
    const int first_row = half * table_rows + own_row;
    const int rows_left = col < tile.cols ? tile.rows - first_row : 0;
    uint4 bases[packs] = {};
    if (target.base.present()) {
      const Result* from = at<Result>(target.base, first_row, col);
      TROUPE_UNROLL
      for (int i = 0; i < packs; ++i, from += rows_at_once * target.base.stride) {
        if (i * rows_at_once < rows_left) bases[i] = *reinterpret_cast<const uint4*>(from);
      }
    }
    __syncthreads();
    fill_table(sums, half);
    __syncthreads();
    Result* to = at<Result>(target.result, first_row, col);
    TROUPE_UNROLL
    for (int i = 0; i < packs; ++i, to += rows_at_once * target.result.stride) {
      if (i * rows_at_once >= rows_left) break;
      auto values = widen(Pack<Result, size>{{bases[i].x, bases[i].y, bases[i].z, bases[i].w}});
      const float* row = table_at(own_row, col) + i * rows_at_once * slice_breadth;
      TROUPE_UNROLL
      for (int j = 0; j < size; j += 4) {
        const float4 four = *reinterpret_cast<const float4*>(row + j);
        values[j] += target.scale * four.x;
        values[j + 1] += target.scale * four.y;
        values[j + 2] += target.scale * four.z;
        values[j + 3] += target.scale * four.w;
      }
      const auto [words] = narrow<Result>(values);
      ptx::st_global_v4(to, {words[0], words[1], words[2], words[3]});
    }
  }
}

template <class T, bool Transposed>
__global__ void __launch_bounds__(loading_threads, 2)
    grouped_matmul(const TROUPE_IN_PLACE kernel::GroupedMatmul call) {
  for_each_tile<slice_breadth>(call, [&](const Tile& tile) {
    WarpSums sums{};
    add_tile_product<T>(sums, tile,
                        DepthwiseLoader(call.input, tile.first_slot + tile.row, tile.rows, tile.depth),
                        weight_loader<Transposed>(call, tile));
    store_tile<T>(sums, tile, target_of(call, tile));
  });
}

template <class T>
__global__ void __launch_bounds__(loading_threads, 2)
    grouped_weight_gradient(const TROUPE_IN_PLACE kernel::GroupedWeightGradient call) {
  for_each_tile<slice_breadth>(call, [&](const Tile& tile) {
    WarpSums sums{};
    add_tile_product<T>(sums, tile,
                        BreadthwiseLoader(call.a, tile.first_slot, tile.depth, tile.row, tile.rows),
                        BreadthwiseLoader(call.b, tile.first_slot, tile.depth, tile.col, tile.cols));
    store_tile<float>(sums, tile, target_of(call, tile));
  });
}

template <class Call>
Grid grid_for(const GpuTraits& gpu, const Call& call) {
  return {tile_blocks<slice_breadth>(call), loading_threads, ring_bytes(gpu.capability < 80)};
}

template <class T>
auto matmul_kernel(bool transposed) {
  return transposed ? grouped_matmul<T, true> : grouped_matmul<T, false>;
}

}  // namespace

void run_on_tensor_cores(const Queue& queue, const GpuTraits& gpu, const kernel::GroupedMatmul& call) {
  launch(queue,
         call.output.dtype == DType::bf16 ? matmul_kernel<__nv_bfloat16>(call.transposed)
                                          : matmul_kernel<__half>(call.transposed),
         grid_for(gpu, call), call);
}

void run_on_tensor_cores(const Queue& queue, const GpuTraits& gpu,
                         const kernel::GroupedWeightGradient& call) {
  launch(queue,
         call.a.matrix.dtype == DType::bf16 ? grouped_weight_gradient<__nv_bfloat16>
                                            : grouped_weight_gradient<__half>,
         grid_for(gpu, call), call);
}

}  // namespace troupe::cuda::experts
