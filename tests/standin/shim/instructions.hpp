// A model of the instructions in kernels/cuda/ptx.cuh. What a GPU would refuse fails the kernel.
#pragma once

#include <cuda_fp16.h>

#include <cmath>
#include <type_traits>

#include "core/dtype.hpp"
#include "tests/standin/shim/grid.hpp"

namespace troupe::shim {

inline bool is_turing() { return place().capability < 80; }

void ldmatrix(uint32_t* words, uint32_t shared_place, bool transposed);

// The times so far that eight rows of one matrix did not lie in different banks.
int64_t bank_conflicts();

// `a` has depth / 4 words, and `b` half as many.
void mma(float* c, const uint32_t* a, const uint32_t* b, int depth, DType dtype);

template <class T>
void mma_m16n8k16(float* c, const uint32_t* a, uint32_t b0, uint32_t b1) {
  const uint32_t b[] = {b0, b1};
  mma(c, a, b, 16, std::is_same_v<T, __half> ? DType::f16 : DType::bf16);
}

template <class T>
void mma_m16n8k8(float* c, uint32_t a0, uint32_t a1, uint32_t b) {
  const uint32_t a[] = {a0, a1};
  mma(c, a, &b, 8, std::is_same_v<T, __half> ? DType::f16 : DType::bf16);
}

// The target holds NaNs from now until the thread waits. So reading it too early shows, and so does starting
// a copy over what another warp has yet to read.
void start_async_copy(uint32_t shared_place, const void* from, int read, int bytes);
void cp_async_commit();

// Ends the copies that have seen at least so many commits.
void finish_async_copies(int commits);

template <int Pending>
void cp_async_wait() {
  finish_async_copies(Pending + 1);
}

inline void cp_async_wait_all() { finish_async_copies(0); }

template <int Bytes>
void cp_async(uint32_t shared_place, const void* from, int read) {
  start_async_copy(shared_place, from, read, Bytes);
}

inline float ex2(float x) { return x < -126 ? 0 : std::exp2(x); }

void st_global_v4(void* to, uint4 words);

}  // namespace troupe::shim
