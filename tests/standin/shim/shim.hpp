// CUDA's device language for a C++ compiler. It is included ahead of each .cu file, whose kernels then run on
// the CPU. It offers only what the kernels use. There is no static shared memory, whose stale contents would
// hide a read of what was never written, and no floating-point atomic, whose order would vary.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>

#include "tests/standin/shim/instructions.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier)
#undef __shared__
#define __shared__ use_dynamic_shared_memory
#define __launch_bounds__(...)

#define threadIdx (::troupe::shim::place().thread)
#define blockIdx (::troupe::shim::place().block)
#define blockDim (::troupe::shim::place().threads)
#define gridDim (::troupe::shim::place().blocks)

inline void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  troupe::shim::wait_for_block({file, line});
}

inline void __syncwarp(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  troupe::shim::run_in_warp({file, line}, nullptr, [](const troupe::shim::WarpOperands&) {});
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance, const char* file = __builtin_FILE(),
                  int line = __builtin_LINE()) {
  static_assert(sizeof(T) <= sizeof(uint64_t));
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = troupe::shim::exchange_in_warp({file, line}, mask, bits, (threadIdx.x ^ distance) % 32);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

inline unsigned __ballot_sync(unsigned mask, bool vote, const char* file = __builtin_FILE(),
                              int line = __builtin_LINE()) {
  if (mask != 0xffffffffU) troupe::shim::fail_kernel("a vote is without its whole warp");
  unsigned votes = vote ? 1U << threadIdx.x % 32 : 0;
  troupe::shim::run_in_warp({file, line}, &votes, [](const troupe::shim::WarpOperands& lanes) {
    unsigned all = 0;
    for (void* lane : lanes) all |= *static_cast<unsigned*>(lane);
    for (void* lane : lanes) *static_cast<unsigned*>(lane) = all;
  });
  return votes;
}

inline int __popc(unsigned bits) { return std::popcount(bits); }

inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }

inline float __fdividef(float dividend, float divisor) {
  return std::fabs(divisor) > 0x1p126F ? dividend * 0 : dividend / divisor;
}
// NOLINTEND(bugprone-reserved-identifier)

inline int atomicCAS(int* address, int expected, int value) {
  std::atomic_ref(*address).compare_exchange_strong(expected, value);
  return expected;
}

inline float rsqrtf(float value) noexcept { return 1 / std::sqrt(value); }

inline void sincospi(double half_turns, double* sine, double* cosine) {
  const double angle = std::remainder(half_turns, 2) * std::numbers::pi;
  *sine = std::sin(angle);
  *cosine = std::cos(angle);
}
