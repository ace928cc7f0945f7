// Square tiles in shared memory, as wide as a chunk is long, and their products by a block of four warps.
//
// A tile's elements are of a half type T, which is then the operands' and goes to the tensor cores, or float,
// which serves operands of any type.
#pragma once

#include "kernels/cuda/delta/documents.cuh"
#include "kernels/cuda/packs.cuh"

namespace troupe::cuda::delta {

constexpr int side = chunk_size;
constexpr int warps = 4;
constexpr int threads = warps * warp_size;
constexpr int most_key_tiles = kernel::largest_delta_key_size / side;
static_assert(side == warp_size);

__device__ inline int lane() { return static_cast<int>(threadIdx.x % warp_size); }
__device__ inline int warp() { return static_cast<int>(threadIdx.x / warp_size); }

template <class T>
constexpr bool is_f32 = std::is_same_v<T, float>;

// One element of an operand of type T, or of any type if that is float.
template <class T>
__device__ __forceinline__ float read(const View& view, int64_t row, int64_t col) {
  if constexpr (is_f32<T>) {
    if (view.dtype == DType::bf16) return read<__nv_bfloat16>(view, row, col);
    if (view.dtype == DType::f16) return read<__half>(view, row, col);
  }
  return static_cast<float>(*at<T>(view, row, col));
}

template <class T>
__device__ __forceinline__ void write(float value, const View& view, int64_t row, int64_t col) {
  if constexpr (is_f32<T>) {
    if (view.dtype == DType::bf16) return write<__nv_bfloat16>(value, view, row, col);
    if (view.dtype == DType::f16) return write<__half>(value, view, row, col);
  }
  *at<T>(view, row, col) = static_cast<T>(value);
}

// The part of a matrix that a tile holds. The rest of the tile is zeros, and the counts may exceed the tile.
struct Part {
  const View& view;
  int64_t row;
  int col;
  int rows;
  int cols;
};

// The tile at `index` along one head of a chunk.
__device__ inline Part head_part(const View& view, const Chunk& chunk, int head, int64_t size,
                                 int index = 0) {
  const auto width = static_cast<int>(size);
  return {view, chunk.begin, head * width + index * side, chunk.count, width - index * side};
}

template <class T>
struct Tile {
  // Eight neighbouring rows start in different banks.
  static constexpr int stride = side + pack_size<T>;
  static constexpr uint32_t bytes = side * stride * sizeof(T);

  // Tiles follow each other.
  __device__ Tile operator+(int tiles) const { return {start + tiles * bytes}; }

  __device__ uint32_t place_of(int row, int col) const {
    return start + static_cast<uint32_t>((row * stride + col) * sizeof(T));
  }
  __device__ T* address_of(int row, int col) const {
    return reinterpret_cast<T*>(shared_memory<char>() + place_of(row, col));
  }
  __device__ float operator()(int row, int col) const { return static_cast<float>(*address_of(row, col)); }

  // visit(row, col) for the thread's packs.
  template <class Visitor>
  __device__ __forceinline__ static void for_each_own_pack(Visitor visit) {
    constexpr int per_row = side / pack_size<T>;
    TROUPE_KEEP_LOOP
    for (int pack = static_cast<int>(threadIdx.x); pack < side * per_row; pack += threads)
      visit(pack / per_row, pack % per_row * pack_size<T>);
  }

  // Whether a pack of the part can move as it is, in one piece.
  __device__ static bool is_whole(const Part& part, int row, int col) {
    return (!is_f32<T> || part.view.dtype == DType::f32) &&
           Pack<T, pack_size<T>>::whole_at(at<T>(part.view, part.row + row, part.col + col), part.cols - col);
  }

  // The tile is there after finish_loading().
  __device__ __forceinline__ void start_loading(const Part& part) const {
    for_each_own_pack([&](int row, int col) {
      if (row < part.rows && is_whole(part, row, col))
        return ptx::start_copy<uint4>(place_of(row, col), at<T>(part.view, part.row + row, part.col + col),
                                      true);
      if (row >= part.rows || col >= part.cols) {
        *reinterpret_cast<uint4*>(address_of(row, col)) = {};
        return;
      }
      TROUPE_KEEP_LOOP
      for (const int end = col + pack_size<T>; col < end; ++col)
        *address_of(row, col) =
            static_cast<T>(col < part.cols ? read<T>(part.view, part.row + row, part.col + col) : 0.0F);
    });
  }

  __device__ __forceinline__ void store(const Part& part) const {
    for_each_own_pack([&](int row, int col) {
      if (row >= part.rows) return;
      if (is_whole(part, row, col)) {
        return ptx::st_global_v4(at<T>(part.view, part.row + row, part.col + col),
                                 *reinterpret_cast<const uint4*>(address_of(row, col)));
      }
      const int end = std::min(col + pack_size<T>, part.cols);
      TROUPE_KEEP_LOOP
      for (; col < end; ++col) write<T>((*this)(row, col), part.view, part.row + row, part.col + col);
    });
  }

  uint32_t start;
};

__device__ __forceinline__ void finish_loading() {
  ptx::cp_async_wait_all();
  __syncthreads();
}

template <class T>
struct Transposed {
  __device__ float operator()(int row, int col) const { return tile(col, row); }

  Tile<T> tile;
};

template <class T>
__device__ Transposed<T> transposed(Tile<T> tile) {
  return {tile};
}

// The 16 × 16 block at (row, col) of a factor, as mma takes its left one.
template <class T>
__device__ __forceinline__ ptx::Matrices fragment(Tile<T> tile, int row, int col) {
  return ptx::ldmatrix<false>(tile.place_of(row + lane() % 16, col + lane() / 16 * 8));
}

template <class T>
__device__ __forceinline__ ptx::Matrices fragment(Transposed<T> factor, int row, int col) {
  return ptx::ldmatrix<true>(
      factor.tile.place_of(col + lane() / 16 * 8 + lane() % 8, row + lane() / 8 % 2 * 8));
}

template <class T>
__device__ Tile<T> transposed(Transposed<T> factor) {
  return factor.tile;
}

// A tile of f32 in the block's registers. Each warp has a quarter as mma leaves it, so that a thread has four
// columns of two rows.
template <class T>
struct Sums {
  static constexpr int count = 8;

  __device__ static int row_of(int which) { return warp() / 2 * 16 + lane() / 4 + 8 * which; }
  __device__ static int col_of(int index) {
    return warp() % 2 * 16 + index / 4 * 8 + lane() % 4 * 2 + index % 2;
  }

  // visit(index of the element, which of the thread's rows it is in, row, col)
  template <class Visitor>
  __device__ __forceinline__ static void for_each(Visitor visit) {
    TROUPE_UNROLL
    for (int index = 0; index < count; ++index)
      visit(index, index / 2 % 2, row_of(index / 2 % 2), col_of(index));
  }

  __device__ float& operator[](int index) { return blocks[index / 4][index % 4]; }
  __device__ float operator[](int index) const { return blocks[index / 4][index % 4]; }

  // The factors are tiles, or their transposes.
  template <class Left, class Right>
  __device__ __forceinline__ void add_product(Left left, Right right) {
    if constexpr (is_f32<T>) {
      const int row = row_of(0);
      const int col = col_of(0);
      TROUPE_KEEP_LOOP
      for (int k = 0; k < side; ++k) {
        const float factors[] = {left(row, k), left(row + 8, k)};
        TROUPE_UNROLL
        for (int j = 0; j < 4; ++j) {
          const float other = right(k, col + j / 2 * 8 + j % 2);
          blocks[j / 2][j % 2] += factors[0] * other;
          blocks[j / 2][2 + j % 2] += factors[1] * other;
        }
      }
    } else {
      TROUPE_UNROLL
      for (int k = 0; k < side; k += 16) {
        const ptx::Matrices a = fragment(left, warp() / 2 * 16, k);
        const ptx::Matrices b = fragment(transposed(right), warp() % 2 * 16, k);
        ptx::mma<T>(blocks[0], a, b.words[0], b.words[2]);
        ptx::mma<T>(blocks[1], a, b.words[1], b.words[3]);
      }
    }
  }

  // Each of the thread's rows times its factor.
  __device__ __forceinline__ Sums scaled(float upper, float lower) const {
    Sums result;
    for_each([&](int i, int which, int, int) { result[i] = (*this)[i] * (which == 0 ? upper : lower); });
    return result;
  }

  template <class Element>
  __device__ __forceinline__ void place(Tile<Element> tile) const {
    TROUPE_UNROLL
    for (int i = 0; i < count; i += 2) {
      Element* to = tile.address_of(row_of(i / 2 % 2), col_of(i));
      if constexpr (is_f32<Element>) {
        *reinterpret_cast<float2*>(to) = {(*this)[i], (*this)[i + 1]};
      } else {
        *reinterpret_cast<uint32_t*>(to) = narrow_pair<Element>((*this)[i], (*this)[i + 1]);
      }
    }
  }

  __device__ __forceinline__ static Sums load(const Part& part) {
    Sums sums{};
    for_each([&](int i, int, int row, int col) {
      if (row < part.rows && col < part.cols) sums[i] = read<T>(part.view, part.row + row, part.col + col);
    });
    return sums;
  }

  __device__ __forceinline__ void store(const Part& part) const {
    for_each([&](int i, int, int row, int col) {
      if (row < part.rows && col < part.cols) write<T>((*this)[i], part.view, part.row + row, part.col + col);
    });
  }

  float blocks[2][4];
};

}  // namespace troupe::cuda::delta
