// Dropout, with the sum that follow it.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/blend.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/dropout-inl.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

// One run of a row of the output.
template <class T>
void blend_run(const kernel::Blend& call, int64_t row, int64_t run) {
  const kernel::Noise& noise = call.noise;
  const bool drops = noise.rate > 0;
  const kernel::Dropout dropout(noise.rate);
  const int32_t key = drops ? *noise.keys.row<int32_t>(row) : 0;
  const int64_t width = call.width();
  const int64_t terms = call.input.cols / width;
  const Vector factor = splat(dropout.boost);
  const T* addend = call.addend.present() ? call.addend.row<T>(row) + run * width : nullptr;
  T* output = call.output.row<T>(row) + run * width;
  float* partial = terms > 1 ? thread_scratch(width) : nullptr;
  for (int64_t term = 0; term < terms; ++term) {
    States states = along(kernel::random_bits(key, noise.site + run + term).from(call.first_column));
    const T* input = call.input.row<T>(row) + term * width;
    for (int64_t i = 0, left = width; left > 0; i += lanes, left -= lanes) {
      Vector kept = load(input + i, left);
      if (drops) kept = hn::IfThenZeroElse(dropped(states, dropout), kept);
      states = advanced(states, lanes);
      const Vector before = term > 0            ? load(partial + i, left)
                            : addend != nullptr ? load(addend + i, left)
                                                : zeros();
      const Vector sum = hn::MulAdd(kept, factor, before);
      term + 1 < terms ? store(sum, partial + i, left) : store(sum, output + i, left);
    }
  }
}

void blend_rows(const kernel::Blend& call, Range rows) {
  with_storage(call.input.dtype, [&]<class T>(T) {
    for (int64_t row = rows.begin; row < rows.end; ++row)
      for (int64_t run = 0; run < call.output.cols / call.width(); ++run) blend_run<T>(call, row, run);
  });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(blend_rows);

void run(ThreadPool& pool, const kernel::Blend& call) {
  for_each_row_block(pool, call.input.rows, call.input.cols, [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(blend_rows)(call, rows);
  });
}

}  // namespace troupe::cpu
#endif
