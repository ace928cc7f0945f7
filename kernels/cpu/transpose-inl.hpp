// Transposes a square of lanes × lanes elements in registers.
#if defined(TROUPE_TRANSPOSE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_TRANSPOSE_INL
#undef TROUPE_TRANSPOSE_INL
#else
#define TROUPE_TRANSPOSE_INL
#endif

#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {

// Parting even from odd elements rotates the bits of their index by one; log2(lanes) rounds swap row and
// column.
template <class T>
HWY_INLINE void transpose_square(const T* from, int64_t from_stride, float factor, float* to,
                                 int64_t to_stride) {
  Vector square[lanes];
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i) square[i] = hn::Mul(load(from + i * from_stride), splat(factor));
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (int done = 1; done < lanes; done *= 2) {
    Vector parted[lanes];
#pragma GCC unroll 8
    for (int i = 0; i < lanes / 2; ++i) {
      parted[i] = hn::ConcatEven(Floats(), square[2 * i + 1], square[2 * i]);
      parted[lanes / 2 + i] = hn::ConcatOdd(Floats(), square[2 * i + 1], square[2 * i]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) square[i] = parted[i];
  }
#endif
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i) store(square[i], to + i * to_stride);
}

}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
