// All of troupe's inline PTX. Without nvcc, each instruction is the tests' model of it.
//
// A place in shared memory is its distance in bytes from the start of the block's. Lane 4g + t of a warp is
// thread t of group g.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "kernels/cuda/launch.cuh"

namespace troupe::cuda::ptx {

// Four 8 × 8 matrices of 16-bit elements. In each, a lane has columns 2t and 2t + 1 of row g.
struct Matrices {
  uint32_t words[4];
};

#ifdef __CUDACC__

// SM75 has neither cp.async nor bf16, and its mma is half as deep.
__device__ constexpr bool is_turing() {
#if __CUDA_ARCH__ < 800
  return true;
#else
  return false;
#endif
}

__device__ __forceinline__ uint32_t address_of(uint32_t place) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared_memory<char>())) + place;
}

// Lane 8i + r gives the place of row r of matrix i.
template <bool Transposed>
__device__ __forceinline__ Matrices ldmatrix(uint32_t place) {
  Matrices loaded;
  auto& [a, b, c, d] = loaded.words;
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(address_of(place)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(address_of(place)));
  }
  return loaded;
}

template <class T>
__device__ __forceinline__ void mma_m16n8k16(float (&c)[4], const Matrices& a, uint32_t b0, uint32_t b1) {
#define TROUPE_MMA(type)                                                              \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b0), "r"(b1))
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, __half>) {
    TROUPE_MMA("f16");
  } else {
    TROUPE_MMA("bf16");
  }
#endif
#undef TROUPE_MMA
}

template <class T>
__device__ __forceinline__ void mma_m16n8k8(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t b) {
  if constexpr (!std::is_same_v<T, __half>) __trap();
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(b));
}

// Reads `read` bytes, and fills the rest with zeros. A copy of 16 brings its whole line to the L2 cache.
template <int Bytes>
__device__ __forceinline__ void cp_async(uint32_t place, const void* from, int read) {
#if __CUDA_ARCH__ >= 800
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(address_of(place)),
                 "l"(__cvta_generic_to_global(from)), "r"(read));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address_of(place)),
                 "l"(__cvta_generic_to_global(from)), "r"(read));
  }
#endif
}

// Makes a group of the thread's copies since the last one.
__device__ __forceinline__ void cp_async_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;");
#endif
}

// Waits for all of the thread's groups but the newest `Pending`.
template <int Pending>
__device__ __forceinline__ void cp_async_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

__device__ __forceinline__ void cp_async_wait_all() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// 2^x in one instruction. A result below 2^-126 is zero.
__device__ __forceinline__ float ex2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// One store of 16 bytes. Left to itself, the compiler splits some of them into four.
__device__ __forceinline__ void st_global_v4(void* to, uint4 words) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)), "r"(words.x),
               "r"(words.y), "r"(words.z), "r"(words.w)
               : "memory");
}

#else

using shim::cp_async, shim::cp_async_commit, shim::cp_async_wait, shim::cp_async_wait_all, shim::ex2,
    shim::is_turing, shim::mma_m16n8k8, shim::st_global_v4;

template <bool Transposed>
Matrices ldmatrix(uint32_t place) {
  Matrices loaded;
  shim::ldmatrix(loaded.words, place, Transposed);
  return loaded;
}

template <class T>
void mma_m16n8k16(float (&c)[4], const Matrices& a, uint32_t b0, uint32_t b1) {
  shim::mma_m16n8k16<T>(c, a.words, b0, b1);
}

#endif

// c += a · b, by a whole warp. `a` is 16 × 16: its top left, bottom left, top right and bottom right. b is
// 16 × 8, as the transposes of its top and bottom. Of c, a lane has columns 2t and 2t + 1 of row g, then of
// row g + 8.
template <class T>
__device__ __forceinline__ void mma(float (&c)[4], const Matrices& a, uint32_t b_top, uint32_t b_bottom) {
  if (!is_turing()) return mma_m16n8k16<T>(c, a, b_top, b_bottom);
  mma_m16n8k8<T>(c, a.words[0], a.words[1], b_top);
  mma_m16n8k8<T>(c, a.words[2], a.words[3], b_bottom);
}

// Starts to copy one Word from global memory, or zeros if `from` is not to be read. It is there for this
// thread after a wait, and for the block after a further barrier.
template <class Word>
__device__ __forceinline__ void start_copy(uint32_t place, const void* from, bool read) {
  static_assert(sizeof(Word) == 4 || sizeof(Word) == 16);
  if (!is_turing()) return cp_async<sizeof(Word)>(place, from, read ? sizeof(Word) : 0);
  Word word{};
  if (read) word = *static_cast<const Word*>(from);
  *reinterpret_cast<Word*>(shared_memory<char>() + place) = word;
}

}  // namespace troupe::cuda::ptx
