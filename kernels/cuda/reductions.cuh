// Sums and maxima over a team: a power of two of neighbouring threads. Their order is fixed, and every member
// gets the same bits.
#pragma once

#include <bit>

#include "kernels/cuda/launch.cuh"

namespace troupe::cuda {

constexpr unsigned whole_warp = 0xffffffffU;

// A team wider than a warp uses this much at the start of shared memory.
constexpr size_t reduction_bytes = warp_size * sizeof(double);

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

// Passes over NaN.
struct Largest {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// For a team no wider than a warp. The whole warp must call it.
template <class T, class Combine>
__device__ __forceinline__ T reduce_in_warp(T value, int team, Combine combine) {
  for (int distance = team / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(whole_warp, value, distance));
  return value;
}

// The whole block must call it.
template <class T, class Combine>
__device__ __forceinline__ T reduce(T value, int team, Combine combine) {
  if (team <= warp_size) return reduce_in_warp(value, team, combine);
  value = reduce_in_warp(value, warp_size, combine);
  T* of_warp = shared_memory<T>();
  const unsigned warps = team / warp_size;
  if (threadIdx.x % warp_size == 0) of_warp[threadIdx.x / warp_size] = value;
  __syncthreads();
  value = of_warp[(threadIdx.x / warp_size & ~(warps - 1)) + (threadIdx.x & (warps - 1))];
  __syncthreads();
  return reduce_in_warp(value, static_cast<int>(warps), combine);
}

// The smallest team of at least `wanted` threads, within the bounds.
inline int team_of(int64_t wanted, int least, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::clamp<int64_t>(wanted, least, most))));
}

}  // namespace troupe::cuda
