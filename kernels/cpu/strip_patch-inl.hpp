// The innermost loop of the matmuls whose b lies in strips.
#if defined(TROUPE_STRIP_PATCH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_STRIP_PATCH_INL
#undef TROUPE_STRIP_PATCH_INL
#else
#define TROUPE_STRIP_PATCH_INL
#endif

#include "kernels/cpu/strip_matmul.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {

// A patch of c has its sums in registers. It is one strip wide.
#if HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64  // These have 32 registers.
constexpr int strip_vectors = 4;
#else
constexpr int strip_vectors = 2;
#endif
constexpr int64_t strip_width = strip_vectors * lanes;
constexpr int64_t patch_rows = 6;
static_assert(widest_strip % strip_width == 0);

// A patch's rows of a, where they lie.
struct RowsOfA {
  static constexpr int64_t depth_step = 1;

  const float* data;
  int64_t row_step;
};

// The same as a panel: the rows' first elements, then their second ones, and so on.
struct PanelOfA {
  static constexpr int64_t depth_step = patch_rows;
  static constexpr int64_t row_step = 1;

  const float* data;
};

struct PatchOfC {
  float* data;
  int64_t stride;
  int64_t cols_left;  // Up to the end of c, so the last strip's may be fewer than its width.
  float scale;
  bool accumulate;
};

template <int Rows>
HWY_INLINE void write_patch(const Vector (&sums)[Rows][strip_vectors], const PatchOfC& patch) {
  const Vector scale = splat(patch.scale);
  float* c = patch.data;
  if (HWY_LIKELY(patch.cols_left >= strip_width)) {
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i, c += patch.stride) {
#pragma GCC unroll 4
      for (int j = 0; j < strip_vectors; ++j)
        store(hn::MulAdd(sums[i][j], scale, patch.accumulate ? load(c + j * lanes) : zeros()), c + j * lanes);
    }
    return;
  }
  // A narrow patch goes by way of memory, which keeps the usual one's code short.
  float kept[Rows][strip_width];
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < strip_vectors; ++j) store(sums[i][j], kept[i] + j * lanes);
  }
  for (int i = 0; i < Rows; ++i, c += patch.stride) {
    for (int64_t j = 0, left = patch.cols_left; left > 0; j += lanes, left -= lanes)
      store(hn::MulAdd(load(kept[i] + j), scale, patch.accumulate ? load(c + j, left) : zeros()), c + j,
            left);
  }
}

// The steps along the depth between two calls of `prefetch`. As many floats fill a cache line.
constexpr int64_t steps_per_prefetch = 16;

// `prefetch` takes the steps done so far. Misses that are spread over the loop stall nothing.
template <int Rows, class A, class Prefetch>
HWY_INLINE void multiply_by_strip(A a, const float* b, int64_t depth, const PatchOfC c, Prefetch prefetch) {
  Vector sums[Rows][strip_vectors];
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) {
    __builtin_prefetch(c.data + i * c.stride, 1);
#pragma GCC unroll 4
    for (int j = 0; j < strip_vectors; ++j) sums[i][j] = zeros();
  }
  const auto step = [&]() __attribute__((always_inline)) {
    Vector strip[strip_vectors];
#pragma GCC unroll 4
    for (int j = 0; j < strip_vectors; ++j) strip[j] = load(b + j * lanes);
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
      const Vector factor = splat(a.data[i * a.row_step]);
#pragma GCC unroll 4
      for (int j = 0; j < strip_vectors; ++j) sums[i][j] = hn::MulAdd(factor, strip[j], sums[i][j]);
    }
    a.data += a.depth_step;
    b += strip_width;
  };
  int64_t done = 0;
  for (; done + steps_per_prefetch <= depth; done += steps_per_prefetch) {
    prefetch(done);
#pragma GCC unroll 8
    for (int i = 0; i < steps_per_prefetch; ++i) step();
  }
  if (done < depth) prefetch(done);
  for (; done < depth; ++done) step();
  write_patch(sums, c);
}

}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
