// Dropout, with the scaling and the sum that follow it.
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

template <class T>
void blend_row(const kernel::Blend& call, int64_t row) {
  const kernel::Noise& noise = call.noise;
  const bool drops = noise.rate > 0;
  const kernel::Dropout dropout(noise.rate);
  const int32_t key = drops ? *noise.keys.row<int32_t>(row) : 0;
  States states = along(kernel::random_bits(key, noise.site).from(call.first_column));
  const Vector factor = splat(call.scale * dropout.boost);
  const T* input = call.input.row<T>(row);
  const T* addend = call.addend.present() ? call.addend.row<T>(row) : nullptr;
  T* output = call.output.row<T>(row);
  for (int64_t i = 0, left = call.input.cols; left > 0; i += lanes, left -= lanes) {
    Vector kept = load(input + i, left);
    if (drops) kept = hn::IfThenZeroElse(dropped(states, dropout), kept);
    states = advanced(states, lanes);
    store(hn::MulAdd(kept, factor, addend != nullptr ? load(addend + i, left) : zeros()), output + i, left);
  }
}

void blend_rows(const kernel::Blend& call, Range rows) {
  with_storage(call.input.dtype, [&]<class T>(T) {
    for (int64_t row = rows.begin; row < rows.end; ++row) blend_row<T>(call, row);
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
