// A pack is the run of elements that one thread moves at once: by 16-byte accesses if it is whole and
// aligned, and else one by one. Which thread has which element never depends on alignment, so neither do
// results.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "core/view.hpp"
#include "kernels/cuda/ptx.cuh"

namespace troupe::cuda {

template <class T>
constexpr int pack_size = 16 / sizeof(T);

// Elements as they lie in memory. They stay in whole registers, so a thread waits for a load only when it
// widens the pack.
template <class T, int Size>
struct Pack {
  static constexpr int word_count = Size * sizeof(T) / 4;
  static constexpr int per_word = 4 / sizeof(T);
  static constexpr uintptr_t alignment = word_count == 2 ? 8 : 16;
  static_assert(word_count == 2 || word_count % 4 == 0);
  using Bits =
      std::conditional_t<sizeof(T) == 4, uint32_t, std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>;

  __device__ static bool whole_at(const T* address, int64_t left) {
    return left >= Size && reinterpret_cast<uintptr_t>(address) % alignment == 0;
  }

  uint32_t words[word_count];
};

template <int Size>
struct Floats {
  __device__ float& operator[](int index) { return values[index]; }
  __device__ float operator[](int index) const { return values[index]; }

  float values[Size];
};

template <class T>
__device__ T* at(const View& view, int64_t row, int64_t col = 0) {
  return static_cast<T*>(view.data) + (row * view.stride + col);
}

// Elements from `left` on are not read, and come back as zeros.
template <int Size, class T>
__device__ __forceinline__ Pack<T, Size> fetch(const T* from, int64_t left) {
  using Result = Pack<T, Size>;
  Result pack{};
  if (!Result::whole_at(from, left)) {
    TROUPE_UNROLL
    for (int i = 0; i < Size; ++i) {
      const uint32_t bits = i < left ? reinterpret_cast<const typename Result::Bits*>(from)[i] : 0;
      pack.words[i / Result::per_word] |= bits << (i % Result::per_word * 8 * sizeof(T));
    }
  } else if constexpr (Result::word_count == 2) {
    const uint2 words = *reinterpret_cast<const uint2*>(from);
    pack.words[0] = words.x;
    pack.words[1] = words.y;
  } else {
    TROUPE_UNROLL
    for (int i = 0; i < Result::word_count; i += 4) {
      const uint4 words = reinterpret_cast<const uint4*>(from)[i / 4];
      pack.words[i] = words.x;
      pack.words[i + 1] = words.y;
      pack.words[i + 2] = words.z;
      pack.words[i + 3] = words.w;
    }
  }
  return pack;
}

enum class Space { global, global_or_shared };

// Elements from `left` on are not written.
template <Space Target = Space::global, class T, int Size>
__device__ __forceinline__ void put(const Pack<T, Size>& pack, T* to, int64_t left) {
  using Source = Pack<T, Size>;
  if (!Source::whole_at(to, left)) {
    TROUPE_UNROLL
    for (int i = 0; i < Size; ++i) {
      const uint32_t bits = pack.words[i / Source::per_word] >> (i % Source::per_word * 8 * sizeof(T));
      if (i < left) reinterpret_cast<typename Source::Bits*>(to)[i] = bits;
    }
  } else if constexpr (Source::word_count == 2) {
    *reinterpret_cast<uint2*>(to) = {pack.words[0], pack.words[1]};
  } else {
    TROUPE_UNROLL
    for (int i = 0; i < Source::word_count; i += 4) {
      const uint4 words{pack.words[i], pack.words[i + 1], pack.words[i + 2], pack.words[i + 3]};
      if constexpr (Target == Space::global) {
        ptx::st_global_v4(reinterpret_cast<uint4*>(to) + i / 4, words);
      } else {
        reinterpret_cast<uint4*>(to)[i / 4] = words;
      }
    }
  }
}

template <class T, int Size>
__device__ __forceinline__ Floats<Size> widen(const Pack<T, Size>& pack) {
  Floats<Size> floats;
  TROUPE_UNROLL
  for (int i = 0; i < Size; ++i) {
    const uint32_t word = pack.words[i / Pack<T, Size>::per_word];
    if constexpr (std::is_same_v<T, float>) {
      floats[i] = __uint_as_float(word);
    } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      floats[i] = __uint_as_float(i % 2 == 0 ? word << 16 : word & 0xffff0000U);
    } else {
      floats[i] = __half2float(__half_raw{static_cast<uint16_t>(i % 2 == 0 ? word : word >> 16)});
    }
  }
  return floats;
}

// Both round to the nearest even value.
template <class T>
__device__ __forceinline__ uint32_t narrow_pair(float low, float high) {
  if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
    return pair.x | uint32_t{pair.y} << 16;
  } else {
    const __half2_raw pair = __floats2half2_rn(low, high);
    return pair.x | uint32_t{pair.y} << 16;
  }
}

template <class T, int Size>
__device__ __forceinline__ Pack<T, Size> narrow(const Floats<Size>& floats) {
  Pack<T, Size> pack;
  TROUPE_UNROLL
  for (int i = 0; i < Pack<T, Size>::word_count; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      pack.words[i] = __float_as_uint(floats[i]);
    } else {
      pack.words[i] = narrow_pair<T>(floats[2 * i], floats[2 * i + 1]);
    }
  }
  return pack;
}

template <int Size, class T>
__device__ __forceinline__ Floats<Size> load(const T* from, int64_t left) {
  return widen(fetch<Size>(from, left));
}

template <Space Target = Space::global, class T, int Size>
__device__ __forceinline__ void store(const Floats<Size>& floats, T* to, int64_t left) {
  put<Target>(narrow<T>(floats), to, left);
}

// For where the type is not worth a kernel of its own.
template <int Size>
__device__ __forceinline__ Floats<Size> load(const View& view, int64_t row, int64_t col, int64_t left) {
  if (view.dtype == DType::f32) return load<Size>(at<float>(view, row, col), left);
  if (view.dtype == DType::bf16) return load<Size>(at<__nv_bfloat16>(view, row, col), left);
  return load<Size>(at<__half>(view, row, col), left);
}

template <int Size>
__device__ __forceinline__ void store(const Floats<Size>& floats, const View& view, int64_t row, int64_t col,
                                      int64_t left) {
  if (view.dtype == DType::f32) return store(floats, at<float>(view, row, col), left);
  if (view.dtype == DType::bf16) return store(floats, at<__nv_bfloat16>(view, row, col), left);
  store(floats, at<__half>(view, row, col), left);
}

// Calls `visit` with a value of the type that holds an f32, a bf16 or an f16.
template <class Visitor>
void with_float_type(DType dtype, Visitor visit) {
  if (dtype == DType::f32) return visit(float{});
  if (dtype == DType::bf16) return visit(__nv_bfloat16{});
  visit(__half{});
}

// Deals a matrix's packs to the grid's threads: visit(row, col, elements left in the row).
template <int Size, class Visitor>
__device__ __forceinline__ void for_each_pack(int64_t rows, int64_t cols, Visitor visit) {
  const int64_t per_row = (cols + Size - 1) / Size;
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t pack = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; pack < rows * per_row;
       pack += threads) {
    const int64_t row = rows == 1 ? 0 : pack / per_row;
    const int64_t col = (pack - row * per_row) * Size;
    visit(row, col, cols - col);
  }
}

// For for_each_pack. By default there are several waves of blocks, so that the last one matters little.
inline Grid pack_grid(int64_t rows, int64_t cols, int size, int64_t most_blocks = 64 * multiprocessors) {
  const int64_t packs = rows * ceil_div(cols, size);
  return {std::min(ceil_div(packs, block_size), most_blocks),
          static_cast<int>(std::min<int64_t>(round_up(packs, warp_size), block_size))};
}

}  // namespace troupe::cuda
