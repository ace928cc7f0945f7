// Plain, converting and transposing copies.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/staging.cpp"
#include <hwy/foreach_target.h>

#include <cstring>
#include <type_traits>

#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/transpose-inl.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

template <class From, class To>
void convert_rows(const View& from, const View& to) {
  for (int64_t row = 0; row < from.rows; ++row) {
    const From* source = from.row<From>(row);
    To* target = to.row<To>(row);
    for (int64_t i = 0, left = from.cols; left > 0; i += lanes, left -= lanes)
      store(load(source + i, left), target + i, left);
  }
}

template <class T>
void stage_plain(const View& from, const View& to) {
  for (int64_t row = 0; row < from.rows; ++row) {
    const T* source = from.row<T>(row);
    float* target = to.row<float>(row);
    for (int64_t i = 0, left = from.cols; left > 0; i += lanes, left -= lanes)
      store(load(source + i, left), target + i);
  }
}

template <class T>
void stage_transposed(const View& from, const View& to) {
  const int64_t whole_rows = from.rows / lanes * lanes;
  const int64_t whole_cols = from.cols / lanes * lanes;
  for (int64_t row = 0; row < whole_rows; row += lanes)
    for (int64_t col = 0; col < whole_cols; col += lanes)
      transpose_square(from.row<T>(row) + col, from.stride, 1, to.row<float>(col) + row, to.stride);
  for (int64_t row = 0; row < from.rows; ++row)
    for (int64_t col = row < whole_rows ? whole_cols : 0; col < from.cols; ++col)
      store(load(from.row<T>(row) + col, 1), to.row<float>(col) + row, 1);
}

void stage_part(const View& from, bool transpose, const View& to) {
  with_storage(from.dtype, [&]<class T>(T) { (transpose ? stage_transposed<T> : stage_plain<T>)(from, to); });
}

void convert_matrix(const View& from, const View& to) {
  with_storage(from.dtype, [&]<class From>(From) {
    with_storage(to.dtype, [&]<class To>(To) {
      if constexpr (!std::is_same_v<From, To>) convert_rows<From, To>(from, to);
    });
  });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(stage_part);
HWY_EXPORT(convert_matrix);

View stage(const View& part, bool transpose, float* memory) {
  const int64_t cols = transpose ? part.rows : part.cols;
  const View staged{memory, DType::f32, transpose ? part.cols : part.rows, cols, staged_stride(cols)};
  HWY_DYNAMIC_DISPATCH(stage_part)(part, transpose, staged);
  return staged;
}

void copy_matrix(const View& from, const View& to) {
  if (from.size() == 0) return;
  if (from.dtype != to.dtype) return HWY_DYNAMIC_DISPATCH(convert_matrix)(from, to);
  for (int64_t row = 0; row < from.rows; ++row) {
    const View source = from.row_range({row, row + 1});
    std::memcpy(to.row_range({row, row + 1}).data, source.data, source.bytes());
  }
}

}  // namespace troupe::cpu
#endif
