// Tiles of one head in shared memory, and a warp's two matmuls on them.
#pragma once

#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/ptx.cuh"

namespace troupe::cuda::flash {

constexpr int chunk_size = 8;  // The elements in 16 bytes.

// How a kernel cuts up its work. Each warp owns WarpRows tokens, and the block takes StepRows of their
// partners at a time. A narrower head is padded with zeros.
template <int HeadSize, int WarpRows, int StepRows, int Warps = 4>
struct Tiling {
  static constexpr int head_size = HeadSize;
  static constexpr int warp_rows = WarpRows;
  static constexpr int step_rows = StepRows;
  static constexpr int threads = Warps * warp_size;
  static constexpr int own_rows = Warps * WarpRows;
  static constexpr int thread_rows = WarpRows / 8;
  static constexpr uint32_t row_bytes = 2 * HeadSize;
  static constexpr uint32_t own_bytes = own_rows * row_bytes;
  static constexpr uint32_t step_bytes = StepRows * row_bytes;

  __device__ static int first_warp_row() { return static_cast<int>(threadIdx.x / warp_size * WarpRows); }

  // Each row has its chunks in another order, so that a column of eight lies in all of the banks.
  __device__ static uint32_t place_of(unsigned row, unsigned chunk) {
    return row * row_bytes + (chunk ^ (row % 8)) * 16;
  }

  // For an even chunk, or the one after it. Written so, a constant `even` takes one of only four registers.
  __device__ static uint32_t place_of(unsigned row, unsigned even, unsigned odd) {
    return place_of(row, even % 8 + odd) + even / 8 * 128;
  }
};

__device__ inline int lane() { return static_cast<int>(threadIdx.x % warp_size); }

// A warp's f32 results, as mma leaves them. A thread has every eighth row from first_row(), and of each eight
// columns the two from first_col().
template <int Rows, int Cols>
struct Sums {
  __device__ static int first_row() { return lane() / 4; }
  __device__ static int first_col() { return lane() % 4 * 2; }

  // visit(which of the thread's rows, the column, the value, the other's value there)
  template <class Other, class Visitor>
  __device__ __forceinline__ void for_each_with(Other& other, Visitor visit) {
    TROUPE_UNROLL
    for (int j = 0; j < Cols / 8; ++j) {
      TROUPE_UNROLL
      for (int i = 0; i < Rows / 4; ++i)
        visit(i / 2, 8 * j + first_col() + i % 2, blocks[i / 4][j][i % 4], other.blocks[i / 4][j][i % 4]);
    }
  }

  template <class Visitor>
  __device__ __forceinline__ void for_each(Visitor visit) {
    for_each_with(*this, [&](int row, int col, float& value, float) { visit(row, col, value); });
  }

  template <class T>
  __device__ __forceinline__ uint32_t rounded_pair(int row, int j) const {
    return narrow_pair<T>(blocks[row / 2][j][row % 2 * 2], blocks[row / 2][j][row % 2 * 2 + 1]);
  }

  float blocks[Rows / 16][Cols / 8][4];
};

// Some tokens of one head in global memory.
struct HeadRows {
  __device__ uint16_t* at(int row, int col) const {
    return cuda::at<uint16_t>(view, first + row, head * head_size + col);
  }

  const View& view;
  int head;
  int head_size;
  int first;
  int end;
};

// Starts to fill a tile of Rows rows. What lies past the last token or the head's end becomes zeros.
template <class Tiling, int Rows>
__device__ __forceinline__ void start_loading(uint32_t tile, const HeadRows& source, bool aligned) {
  constexpr int chunks = Tiling::head_size / chunk_size;
  constexpr int rows_at_once = Tiling::threads / chunks;
  static_assert(Rows % rows_at_once == 0);
  const int chunk = static_cast<int>(threadIdx.x % chunks);
  const int first_row = static_cast<int>(threadIdx.x / chunks);
  const int left = source.head_size - chunk * chunk_size;
  const int rows = left > 0 ? source.end - source.first : 0;
  const uint16_t* from = source.at(first_row, chunk * chunk_size);
  if (aligned) {
    TROUPE_UNROLL
    for (int i = 0; i < Rows; i += rows_at_once) {
      const int row = first_row + i;
      ptx::start_copy<uint4>(tile + Tiling::place_of(row, chunk), row < rows ? from : source.view.data,
                             row < rows);
      from += rows_at_once * source.view.stride;
    }
    return;
  }
  TROUPE_KEEP_LOOP
  for (int row = first_row; row < Rows; row += rows_at_once, from += rows_at_once * source.view.stride) {
    auto* to = reinterpret_cast<uint16_t*>(shared_memory<char>() + tile + Tiling::place_of(row, chunk));
    TROUPE_KEEP_LOOP
    for (int i = 0; i < chunk_size; ++i) to[i] = row < rows && i < left ? from[i] : 0;
  }
}

// The dot products of the warp's rows of `own` with all rows of `step`.
template <class T, class Tiling>
__device__ __forceinline__ Sums<Tiling::warp_rows, Tiling::step_rows> dot_products(uint32_t own,
                                                                                   uint32_t step) {
  Sums<Tiling::warp_rows, Tiling::step_rows> dots{};
  own += Tiling::first_warp_row() * Tiling::row_bytes;
  TROUPE_UNROLL
  for (int chunk = 0; chunk < Tiling::head_size / chunk_size; chunk += 2) {
    const uint32_t left_place = own + Tiling::place_of(lane() % 16, chunk, lane() / 16);
    const uint32_t right_place = step + Tiling::place_of(lane() / 16 * 8 + lane() % 8, chunk, lane() / 8 % 2);
    ptx::Matrices left[Tiling::warp_rows / 16];
    TROUPE_UNROLL
    for (int i = 0; i < Tiling::warp_rows / 16; ++i)
      left[i] = ptx::ldmatrix<false>(left_place + 16 * i * Tiling::row_bytes);
    TROUPE_UNROLL
    for (int j = 0; j < Tiling::step_rows / 8; j += 2) {
      const ptx::Matrices right = ptx::ldmatrix<false>(right_place + 8 * j * Tiling::row_bytes);
      TROUPE_UNROLL
      for (int i = 0; i < Tiling::warp_rows / 16; ++i) {
        ptx::mma<T>(dots.blocks[i][j], left[i], right.words[0], right.words[1]);
        ptx::mma<T>(dots.blocks[i][j + 1], left[i], right.words[2], right.words[3]);
      }
    }
  }
  return dots;
}

// sums += weights · the Cols columns of `step` from `first_col`, a multiple of 64. The weights are rounded to
// T.
template <class T, class Tiling, int Cols>
__device__ __forceinline__ void add_weighted(Sums<Tiling::warp_rows, Cols>& sums,
                                             const Sums<Tiling::warp_rows, Tiling::step_rows>& weights,
                                             uint32_t step, int first_col = 0) {
  step += 2 * first_col;
  TROUPE_UNROLL
  for (int k = 0; k < Tiling::step_rows / 8; k += 2) {
    ptx::Matrices left[Tiling::warp_rows / 16];
    TROUPE_UNROLL
    for (int i = 0; i < Tiling::warp_rows / 16; ++i) {
      TROUPE_UNROLL
      for (int word = 0; word < 4; ++word)
        left[i].words[word] = weights.template rounded_pair<T>(2 * i + word % 2, k + word / 2);
    }
    TROUPE_UNROLL
    for (int j = 0; j < Cols / 8; j += 2) {
      const ptx::Matrices right = ptx::ldmatrix<true>(step + 8 * k * Tiling::row_bytes +
                                                      Tiling::place_of(lane() % 16, j, lane() / 16));
      TROUPE_UNROLL
      for (int i = 0; i < Tiling::warp_rows / 16; ++i) {
        ptx::mma<T>(sums.blocks[i][j], left[i], right.words[0], right.words[1]);
        ptx::mma<T>(sums.blocks[i][j + 1], left[i], right.words[2], right.words[3]);
      }
    }
  }
}

// Writes the warp's rows of `target`, from `first_col` on. They pass through its rows of the tile `own`, so
// that each store has 16 bytes.
template <class T, class Tiling, int Cols>
__device__ __forceinline__ void store_sums(const Sums<Tiling::warp_rows, Cols>& sums, uint32_t own,
                                           const HeadRows& target, int first_col = 0) {
  char* const rows = shared_memory<char>() + own + Tiling::first_warp_row() * Tiling::row_bytes;
  TROUPE_UNROLL
  for (int j = 0; j < Cols / 8; ++j) {
    TROUPE_UNROLL
    for (int row = 0; row < Tiling::thread_rows; ++row) {
      *reinterpret_cast<uint32_t*>(rows + Tiling::place_of(8 * row + sums.first_row(), j) +
                                   2 * sums.first_col()) = sums.template rounded_pair<T>(row, j);
    }
  }
  __syncwarp();
  constexpr int chunks = Cols / chunk_size;
  const int chunk = lane() % chunks;
  const int col = first_col + chunk * chunk_size;
  const int count = std::min(target.end - target.first - Tiling::first_warp_row(), int{Tiling::warp_rows});
  TROUPE_KEEP_LOOP
  for (int row = lane() / chunks; row < count; row += warp_size / chunks) {
    const uint4 words = *reinterpret_cast<const uint4*>(rows + Tiling::place_of(row, chunk));
    put(Pack<uint16_t, chunk_size>{{words.x, words.y, words.z, words.w}},
        target.at(Tiling::first_warp_row() + row, col), target.head_size - col);
  }
}

}  // namespace troupe::cuda::flash
