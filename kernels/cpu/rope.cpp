// Rotary position embeddings.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rope.cpp"
#include <hwy/foreach_target.h>

#include <cmath>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void rotate_as(const kernel::Rope& call, Range rows) {
  const int64_t half = call.angles.cols / 2;
  const Vector direction = splat(call.inverse ? -1 : 1);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* angles = call.angles.row<float>(row);
    for (int64_t start = 0; start < call.heads.cols; start += call.head_size) {
      T* head = call.heads.row<T>(row) + start;
      for (int64_t i = 0, left = half; left > 0; i += lanes, left -= lanes) {
        const Vector cosine = load(angles + i, left);
        const Vector sine = hn::Mul(load(angles + half + i, left), direction);
        const Vector first = load(head + i, left);
        const Vector second = load(head + half + i, left);
        store(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)), head + i, left);
        store(hn::MulAdd(first, sine, hn::Mul(second, cosine)), head + half + i, left);
      }
    }
  }
}

void rotate(const kernel::Rope& call, Range rows) {
  with_storage(call.heads.dtype, [&]<class T>(T) { rotate_as<T>(call, rows); });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(rotate);

// This runs once per batch, and Highway's sine is accurate only up to 39000, which long documents exceed.
void run(ThreadPool& pool, const kernel::RopeAngles& call) {
  const int64_t half = call.frequencies.cols;
  for_each_row_block(pool, call.angles.rows, call.angles.cols, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const auto position = static_cast<float>(*call.positions.row<int32_t>(row));
      float* angles = call.angles.row<float>(row);
      for (int64_t i = 0; i < half; ++i) {
        const float angle = position * call.frequencies.as<float>()[i];
        angles[i] = call.scale * std::cos(angle);
        angles[half + i] = call.scale * std::sin(angle);
      }
    }
  });
}

void run(ThreadPool& pool, const kernel::Rope& call) {
  for_each_row_block(pool, call.heads.rows, call.heads.cols, [&](Range rows) {
    HWY_DYNAMIC_DISPATCH(rotate)(call, rows);
  });
}

}  // namespace troupe::cpu
#endif
