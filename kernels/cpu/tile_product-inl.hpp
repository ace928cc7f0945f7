// Products of tiles that already lie in the cache, where a library's packing would cost as much as it saves.
#if defined(TROUPE_TILE_PRODUCT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_TILE_PRODUCT_INL
#undef TROUPE_TILE_PRODUCT_INL
#else
#define TROUPE_TILE_PRODUCT_INL
#endif

#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {

// c = a·b, or c += a·b. The rows of b and c are padded to whole vectors.
struct TileProduct {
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
HWY_INLINE void multiply_patch(const TileProduct& product, int64_t row, int64_t col) {
  Vector sums[Rows][Width];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Width; ++j) sums[i][j] = zeros();
  }
  const int64_t stride = product.stride;
  const float* a = product.a + row * product.a_row_step;
  const float* b = product.b + col;
#pragma GCC unroll 2
  for (int64_t left = product.depth; left > 0; --left, a += product.a_depth_step, b += stride) {
    Vector strip[Width];
#pragma GCC unroll 4
    for (int j = 0; j < Width; ++j) strip[j] = load(b + j * lanes);
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Vector factor = splat(a[i * product.a_row_step]);
#pragma GCC unroll 4
      for (int j = 0; j < Width; ++j) sums[i][j] = hn::MulAdd(factor, strip[j], sums[i][j]);
    }
  }
  const bool accumulate = product.accumulate;
  float* c = product.c + row * stride + col;
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i, c += stride) {
#pragma GCC unroll 4
    for (int j = 0; j < Width; ++j)
      store(accumulate ? hn::Add(sums[i][j], load(c + j * lanes)) : sums[i][j], c + j * lanes);
  }
}

template <int Width>
HWY_NOINLINE void multiply_strip(const TileProduct& product, int64_t col) {
  int64_t row = 0;
  // Eight rows go as two fours: a patch of two has too few sums to hide an addition's latency.
  for (; product.rows - row >= 6 && product.rows - row != 8; row += 6)
    multiply_patch<6, Width>(product, row, col);
  for (; product.rows - row >= 4; row += 4) multiply_patch<4, Width>(product, row, col);
  for (; product.rows - row >= 2; row += 2) multiply_patch<2, Width>(product, row, col);
  if (row < product.rows) multiply_patch<1, Width>(product, row, col);
}

inline void multiply(const TileProduct& product) {
  int64_t col = 0;
#if HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64  // These have 32 registers.
  for (; product.cols - col > 3 * lanes; col += 4 * lanes) multiply_strip<4>(product, col);
#endif
  for (; product.cols - col > lanes; col += 2 * lanes) multiply_strip<2>(product, col);
  if (col < product.cols) multiply_strip<1>(product, col);
}

}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
