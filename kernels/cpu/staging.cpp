// Plain and transposing copies into working memory.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/staging.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/transpose-inl.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

void stage_plain(const View& from, const View& to) {
  for (int64_t row = 0; row < from.rows; ++row) {
    const float* source = from.row<float>(row);
    float* target = to.row<float>(row);
    for (int64_t i = 0, left = from.cols; left > 0; i += lanes, left -= lanes)
      store(load(source + i, left), target + i);
  }
}

void stage_transposed(const View& from, const View& to) {
  const int64_t whole_rows = from.rows / lanes * lanes;
  const int64_t whole_cols = from.cols / lanes * lanes;
  for (int64_t row = 0; row < whole_rows; row += lanes)
    for (int64_t col = 0; col < whole_cols; col += lanes)
      transpose_square(from.row<float>(row) + col, from.stride, 1, to.row<float>(col) + row, to.stride);
  for (int64_t row = 0; row < from.rows; ++row)
    for (int64_t col = row < whole_rows ? whole_cols : 0; col < from.cols; ++col)
      store(load(from.row<float>(row) + col, 1), to.row<float>(col) + row, 1);
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(stage_plain);
HWY_EXPORT(stage_transposed);

View stage(const View& part, bool transpose, float* memory) {
  const int64_t cols = transpose ? part.rows : part.cols;
  const View staged{memory, DType::f32, transpose ? part.cols : part.rows, cols, staged_stride(cols)};
  (transpose ? HWY_DYNAMIC_DISPATCH(stage_transposed) : HWY_DYNAMIC_DISPATCH(stage_plain))(part, staged);
  return staged;
}

}  // namespace troupe::cpu
#endif
