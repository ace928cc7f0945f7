#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/strip_matmul.cpp"
#include <hwy/foreach_target.h>

#include <array>

#include "kernels/cpu/strip_matmul.hpp"
#include "kernels/cpu/strip_patch-inl.hpp"
#include "kernels/cpu/transpose-inl.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void copy_strips_as(const View& from, float* strips) {
  const int64_t depth = from.rows;
  const int64_t cols = from.cols;
  for (int64_t row = 0; row < depth; ++row) {
    const T* source = from.row<T>(row);
    for (int64_t col = 0; col < cols; col += strip_width) {
      float* target = strips + col * depth + row * strip_width;
#pragma GCC unroll 4
      for (int64_t i = 0; i < strip_width; i += lanes)
        store(col + i < cols ? load(source + col + i, cols - col - i) : zeros(), target + i);
    }
  }
}

// As transpose_square. On AVX2 that one's shuffles cross the halves of a register in every round, and these
// only in the last.
template <class T>
HWY_INLINE void transpose_into_strip(const T* from, int64_t stride, float* to) {
#if HWY_TARGET == HWY_AVX2
  Vector square[lanes];
#pragma GCC unroll 2
  for (int first = 0; first < lanes; first += 4) {
    const auto row = [&](int i) { return from + (first + i) * stride; };
    const Vector low_even = hn::InterleaveLower(Floats(), load(row(0)), load(row(2)));
    const Vector low_odd = hn::InterleaveLower(Floats(), load(row(1)), load(row(3)));
    const Vector high_even = hn::InterleaveUpper(Floats(), load(row(0)), load(row(2)));
    const Vector high_odd = hn::InterleaveUpper(Floats(), load(row(1)), load(row(3)));
    square[first] = hn::InterleaveLower(Floats(), low_even, low_odd);
    square[first + 1] = hn::InterleaveUpper(Floats(), low_even, low_odd);
    square[first + 2] = hn::InterleaveLower(Floats(), high_even, high_odd);
    square[first + 3] = hn::InterleaveUpper(Floats(), high_even, high_odd);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    store(hn::ConcatLowerLower(Floats(), square[4 + i], square[i]), to + i * strip_width);
    store(hn::ConcatUpperUpper(Floats(), square[4 + i], square[i]), to + (4 + i) * strip_width);
  }
#else
  transpose_square(from, stride, 1, to, strip_width);
#endif
}

template <class T>
void transpose_strips_as(const View& from, float* strips) {
  const int64_t depth = from.cols;
  const int64_t whole_depth = depth / lanes * lanes;
  if (const int64_t last = from.rows / strip_width * strip_width; last < from.rows)
    std::fill_n(strips + last * depth, strip_width * depth, 0.0F);
  for (int64_t row = 0; row < from.rows; row += lanes) {
    const int64_t rows = std::min(lanes, from.rows - row);
    const int64_t squares_end = rows == lanes ? whole_depth : 0;
    const int64_t stride = from.stride;
    const T* source = from.row<T>(row);
    float* target = strips + row / strip_width * strip_width * depth + row % strip_width;
    for (int64_t col = 0; col < squares_end; col += lanes)
      transpose_into_strip(source + col, stride, target + col * strip_width);
    for (int64_t col = squares_end; col < depth; ++col)
      for (int64_t i = 0; i < rows; ++i)
        store(load(source + i * stride + col, 1), target + col * strip_width + i, 1);
  }
}

void stage_strips(const View& from, bool transpose, float* strips) {
  with_storage(from.dtype,
               [&]<class T>(T) { (transpose ? transpose_strips_as<T> : copy_strips_as<T>)(from, strips); });
}

// Draws a matrix into the cache a few lines at a time. Many at once would fill the queue of misses and stall.
class Prefetcher {
 public:
  explicit Prefetcher(const View& view)
      : row_(view.as<char>()),
        row_bytes_(view.cols * size_of(view.dtype)),
        stride_(view.stride * size_of(view.dtype)),
        rows_left_(view.cols > 0 ? view.rows : 0) {}

  HWY_INLINE void advance() {
    if (rows_left_ == 0) return;
#pragma GCC unroll 4
    for (int line = 0; line < lines_at_once; ++line, done_ += line_bytes)
      __builtin_prefetch(row_ + std::min(done_, row_bytes_ - 1), 0, 2);
    if (done_ < row_bytes_) return;
    __builtin_prefetch(row_ + row_bytes_ - 1, 0, 2);  // A row that starts within a line has one more.
    done_ = 0;
    if (--rows_left_ > 0) row_ += stride_;
  }

 private:
  static constexpr int lines_at_once = 4;
  static constexpr int64_t line_bytes = 64;

  const char* row_;
  int64_t row_bytes_;
  int64_t stride_;
  int64_t rows_left_;
  int64_t done_ = 0;
};

template <int Rows>
HWY_NOINLINE void multiply_rows(const StripMatmul& call, int64_t row, Prefetcher& prefetcher) {
  for (int64_t col = 0; col < call.c.cols; col += strip_width) {
    const PatchOfC c{call.c.row<float>(row) + col, call.c.stride, call.c.cols - col, call.scale,
                     call.accumulate};
    multiply_by_strip<Rows>(RowsOfA{call.a.row<float>(row), call.a.stride}, call.b + col * call.a.cols,
                            call.a.cols, c, [&](int64_t) { prefetcher.advance(); });
  }
}

void multiply_patches(const StripMatmul& call) {
  constexpr std::array by_rows{multiply_rows<1>, multiply_rows<2>, multiply_rows<3>,
                               multiply_rows<4>, multiply_rows<5>, multiply_rows<patch_rows>};
  Prefetcher prefetcher(call.ahead);
  // Even shares, since a patch of one or two rows has too few sums to hide an addition's latency.
  for (int64_t row = 0, parts = ceil_div(call.c.rows, patch_rows); parts > 0; --parts) {
    const int64_t rows = ceil_div(call.c.rows - row, parts);
    by_rows[rows - 1](call, row, prefetcher);
    row += rows;
  }
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(stage_strips);
HWY_EXPORT(multiply_patches);

void stage_in_strips(const View& from, bool transpose, float* strips) {
  HWY_DYNAMIC_DISPATCH(stage_strips)(from, transpose, strips);
}

void multiply_strips(const StripMatmul& call) { HWY_DYNAMIC_DISPATCH(multiply_patches)(call); }

}  // namespace troupe::cpu
#endif
