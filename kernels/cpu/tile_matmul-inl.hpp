// Matmuls of tiles that already lie in the cache, where a library's packing would cost as much as it saves.
#if defined(TROUPE_TILE_MATMUL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_TILE_MATMUL_INL
#undef TROUPE_TILE_MATMUL_INL
#else
#define TROUPE_TILE_MATMUL_INL
#endif

#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {

// c = a·b, or c += a·b. The rows of b and c are padded to whole vectors.
struct TileMatmul {
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;
  const float* a = nullptr;  // Read one element at a time, so its two steps may describe a transpose.
  int64_t a_row_step = 0;
  int64_t a_depth_step = 0;
  const float* b = nullptr;
  float* c = nullptr;
  int64_t stride = 0;  // Of both b and c.
  bool accumulate = false;
};

// The sums stay in Rows · Width registers.
template <int Rows, int Width>
HWY_INLINE void multiply_patch(const TileMatmul& matmul, int64_t row, int64_t col) {
  Vector sums[Rows][Width];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Width; ++j) sums[i][j] = zeros();
  }
  const int64_t stride = matmul.stride;
  const float* a = matmul.a + row * matmul.a_row_step;
  const float* b = matmul.b + col;
#pragma GCC unroll 8
  for (int64_t left = matmul.depth; left > 0; --left, a += matmul.a_depth_step, b += stride) {
    Vector strip[Width];
#pragma GCC unroll 4
    for (int j = 0; j < Width; ++j) strip[j] = load(b + j * lanes);
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Vector factor = splat(a[i * matmul.a_row_step]);
#pragma GCC unroll 4
      for (int j = 0; j < Width; ++j) sums[i][j] = hn::MulAdd(factor, strip[j], sums[i][j]);
    }
  }
  const bool accumulate = matmul.accumulate;
  float* c = matmul.c + row * stride + col;
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i, c += stride) {
#pragma GCC unroll 4
    for (int j = 0; j < Width; ++j)
      store(accumulate ? hn::Add(sums[i][j], load(c + j * lanes)) : sums[i][j], c + j * lanes);
  }
}

template <int Width>
HWY_NOINLINE void multiply_strip(const TileMatmul& matmul, int64_t col) {
  int64_t row = 0;
  // Eight rows go as two fours: a patch of two has too few sums to hide an addition's latency.
  for (; matmul.rows - row >= 6 && matmul.rows - row != 8; row += 6)
    multiply_patch<6, Width>(matmul, row, col);
  for (; matmul.rows - row >= 4; row += 4) multiply_patch<4, Width>(matmul, row, col);
  for (; matmul.rows - row >= 2; row += 2) multiply_patch<2, Width>(matmul, row, col);
  if (row < matmul.rows) multiply_patch<1, Width>(matmul, row, col);
}

inline void multiply(const TileMatmul& matmul) {
  int64_t col = 0;
#if HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64  // These have 32 registers.
  for (; matmul.cols - col > 3 * lanes; col += 4 * lanes) multiply_strip<4>(matmul, col);
#endif
  for (; matmul.cols - col > lanes; col += 2 * lanes) multiply_strip<2>(matmul, col);
  if (col < matmul.cols) multiply_strip<1>(matmul, col);
}

}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
