// Sums of matrices, of their rows and of their squares.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sums.cpp"
#include <hwy/foreach_target.h>

#include <array>
#include <atomic>
#include <limits>
#include <numeric>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/sums.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

template <class Input, class Sum>
void add_rows_as(const View& input, const View& sum) {
  for (int64_t row = 0; row < input.rows; ++row) {
    const Input* from = input.row<Input>(row);
    Sum* to = sum.row<Sum>(row);
    for (int64_t i = 0, left = input.cols; left > 0; i += lanes, left -= lanes)
      store(hn::Add(load(to + i, left), load(from + i, left)), to + i, left);
  }
}

void add_rows(const View& input, const View& sum) {
  with_storage(input.dtype, [&]<class T>(T) {
    (sum.dtype == DType::f32 ? add_rows_as<T, float> : add_rows_as<T, T>)(input, sum);
  });
}

// Times zero, a finite number is zero and any other is NaN. A NaN stays one whatever bits are set in it.
bool is_finite(const View& input) {
  Vector residue = zeros();
  with_storage(input.dtype, [&]<class T>(T) {
    for (int64_t row = 0; row < input.rows; ++row) {
      for (int64_t i = 0, left = input.cols; left > 0; i += lanes, left -= lanes)
        residue = hn::Or(residue, hn::Mul(load(input.row<T>(row) + i, left), zeros()));
    }
  });
  return sum_of(residue) == 0;
}

// Squares are taken in f64, where no finite f32 overflows.
double sum_of_f32_squares(const float* input, int64_t size) {
  double total = 0;
  int64_t i = 0;
#if HWY_HAVE_FLOAT64
  const hn::ScalableTag<double> wide;
  const hn::Rebind<float, decltype(wide)> singles;
  const int64_t step = hn::Lanes(wide);
  // Four sums, so that none waits for its last addition.
  hn::Vec<decltype(wide)> sums[4] = {hn::Zero(wide), hn::Zero(wide), hn::Zero(wide), hn::Zero(wide)};
  for (; i + 4 * step <= size; i += 4 * step) {
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part) {
      const auto value = hn::PromoteTo(wide, hn::LoadU(singles, input + i + part * step));
      sums[part] = hn::MulAdd(value, value, sums[part]);
    }
  }
  total = hn::GetLane(hn::SumOfLanes(wide, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]))));
#endif
  for (; i < size; ++i) total += static_cast<double>(input[i]) * input[i];
  return total;
}

double sum_of_squares(const View& input) {
  if (input.dtype == DType::f32) return sum_of_f32_squares(input.as<float>(), input.cols);
  constexpr int64_t run = 1024;
  std::array<float, run> widened{};
  double total = 0;
  for (int64_t start = 0; start < input.cols; start += run) {
    const int64_t size = std::min(run, input.cols - start);
    for (int64_t i = 0; i < size; i += lanes)
      store(load(input.as<Bf16>() + start + i, size - i), &widened[i]);
    total += sum_of_f32_squares(widened.data(), size);
  }
  return total;
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(add_rows);
HWY_EXPORT(is_finite);
HWY_EXPORT(sum_of_squares);

namespace {

// sum += the sum of input's rows: with no stride, every row of the sum is the same memory.
void add_into_row(const View& input, float* sum) {
  add_matrix(input, {sum, DType::f32, input.rows, input.cols, 0});
}

}  // namespace

void add_matrix(const View& input, const View& sum) {
  if (input.dtype != DType::f64) return HWY_DYNAMIC_DISPATCH(add_rows)(input, sum);
  for (int64_t row = 0; row < input.rows; ++row)
    for (int64_t col = 0; col < input.cols; ++col) sum.row<double>(row)[col] += input.row<double>(row)[col];
}

void sum_over_row_blocks(ThreadPool& pool, int64_t rows, int64_t cols, std::initializer_list<View> sums,
                         const std::function<void(Range, float*)>& body) {
  int64_t width = 0;
  for (const View& sum : sums) width += sum.present() ? sum.cols : 0;
  if (width == 0) return for_each_row_block(pool, rows, cols, [&](Range block) { body(block, nullptr); });

  // Two threads that shared a cache line would fight over it on every row.
  constexpr int64_t cache_line_floats = 16;
  const Partition blocks = row_blocks(rows, cols);
  const int64_t stride = round_up(width, cache_line_floats);
  const View partials{thread_scratch(blocks.parts * stride), DType::f32, blocks.parts, width, stride};
  for_each_task(pool, blocks.parts, [&](int64_t block) {
    std::fill_n(partials.row<float>(block), width, 0.0F);
    body(blocks[block], partials.row<float>(block));
  });
  int64_t start = 0;
  for (const View& sum : sums) {
    for_each_row_block(pool, sum.cols, blocks.parts, [&](Range part) {
      add_into_row(partials.col_range(part.shifted(start)), sum.as<float>() + part.begin);
    });
    start += sum.cols;
  }
}

void run(ThreadPool& pool, const kernel::ColumnSum& call) {
  sum_over_row_blocks(pool, call.input.rows, call.input.cols, {call.sum},
                      [&](Range rows, float* partial) { add_into_row(call.input.row_range(rows), partial); });
}

void run(ThreadPool& pool, const kernel::FlagNonFinite& call) {
  std::atomic<bool> finite = true;
  for_each_row_block(pool, call.input.rows, call.input.cols, [&](Range rows) {
    if (!HWY_DYNAMIC_DISPATCH(is_finite)(call.input.row_range(rows))) finite = false;
  });
  if (!finite) *call.flag.as<double>() = std::numeric_limits<double>::quiet_NaN();
}

void run(ThreadPool& pool, const kernel::Add& call) {
  for_each_box(pool, call.input.rows, call.input.cols,
               [&](Box box) { add_matrix(box_of(call.input, box), box_of(call.sum, box)); });
}

void run(ThreadPool& pool, const kernel::SumOfSquares& call) {
  const Partition blocks = row_blocks(call.input.cols, 1);
  std::array<double, most_row_blocks> partials{};
  for_each_task(pool, blocks.parts, [&](int64_t block) {
    partials[block] = HWY_DYNAMIC_DISPATCH(sum_of_squares)(call.input.col_range(blocks[block]));
  });
  const double sum = std::accumulate(partials.begin(), partials.end(), 0.0);
  *call.sum.as<double>() += sum;
  if (call.total.present()) *call.total.as<double>() += sum;
}

}  // namespace troupe::cpu
#endif
