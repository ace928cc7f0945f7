// Every result is a dot product with the depth along the vectors, so any number of rows fills them. A strip
// of b's rows stays in the nearest cache while the patches of a's rows pass by.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/few_rows_matmul.cpp"
#include <hwy/foreach_target.h>

#include <array>
#include <bit>
#include <span>

#include "kernels/cpu/direct_matmul.hpp"
#include "kernels/cpu/few_rows_matmul.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

constexpr int strip_rows = 4;
#if HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64  // These have 32 registers.
constexpr int patch_rows = 6;
#else
constexpr int patch_rows = 3;
#endif
constexpr int64_t step_size = 2 * lanes;  // Along the depth.
constexpr int64_t longest_chunk = 768;    // Of the depth: a strip and a patch then fit the nearest cache.

template <class T>
using Strip = std::array<const T*, strip_rows>;

// Adds the sum of each vector's lanes to one of four neighbours.
HWY_INLINE void add_totals(const Vector (&sums)[strip_rows], float* to) {
#if HWY_TARGET == HWY_SCALAR
  for (int j = 0; j < strip_rows; ++j) to[j] += sum_of(sums[j]);
#else
  const hn::Repartition<uint64_t, Floats> pairs;
  const auto first = hn::BitCast(
      pairs, hn::Add(hn::InterleaveLower(sums[0], sums[1]), hn::InterleaveUpper(Floats(), sums[0], sums[1])));
  const auto second = hn::BitCast(
      pairs, hn::Add(hn::InterleaveLower(sums[2], sums[3]), hn::InterleaveUpper(Floats(), sums[2], sums[3])));
  HWY_ALIGN float parts[lanes];
  store(hn::Add(hn::BitCast(Floats(), hn::InterleaveLower(first, second)),
                hn::BitCast(Floats(), hn::InterleaveUpper(pairs, first, second))),
        parts);
  const hn::Full128<float> four;
  auto total = hn::LoadU(four, to);
#pragma GCC unroll 4
  for (int i = 0; i < lanes; i += strip_rows) total = hn::Add(total, hn::Load(four, parts + i));
  hn::StoreU(total, four, to);
#endif
}

// A patch's operands but the strip, over one chunk of the depth.
struct Patch {
  const float* a = nullptr;
  int64_t a_stride = 0;
  int64_t depth = 0;  // Whole steps.
  float* c = nullptr;
  int64_t c_stride = 0;
  // The patch's share of a later strip, which it draws into the cache: a few bytes of each row with each
  // step. It may lie past b's end, so it is no pointer.
  uintptr_t ahead = 0;
  uintptr_t ahead_stride = 0;
  uintptr_t ahead_step = 0;
};

template <int Rows, class T>
HWY_INLINE void add_vectors(const Patch& patch, const Strip<T>& strip, int64_t col,
                            Vector (&sums)[Rows][strip_rows]) {
  Vector factors[Rows];
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) factors[i] = load(patch.a + i * patch.a_stride + col);
#pragma GCC unroll 4
  for (int j = 0; j < strip_rows; ++j) {
    const Vector weights = load(strip[j] + col);
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) sums[i][j] = hn::MulAdd(factors[i], weights, sums[i][j]);
  }
}

template <int Rows, class T>
HWY_NOINLINE void add_patch(const Patch& patch, const Strip<T>& strip) {
  Vector sums[Rows][strip_rows];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * strip_rows; ++i) sums[i / strip_rows][i % strip_rows] = zeros();
  uintptr_t ahead = patch.ahead;
  for (int64_t col = 0; col < patch.depth; col += step_size, ahead += patch.ahead_step) {
#pragma GCC unroll 4
    for (int j = 0; j < strip_rows; ++j)
      __builtin_prefetch(std::bit_cast<const void*>(ahead + j * patch.ahead_stride), 0, 2);
    add_vectors(patch, strip, col, sums);
    add_vectors(patch, strip, col + lanes, sums);
  }
  float* const c = patch.c;
  const int64_t stride = patch.c_stride;
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) add_totals(sums[i], c + i * stride);
}

// Takes patches of Rows rows, then a smaller one for the rest.
template <int Rows, class T>
HWY_INLINE void add_patches(Patch& patch, int64_t rows, const Strip<T>& strip) {
  for (; rows >= Rows; rows -= Rows) {
    add_patch<Rows>(patch, strip);
    patch.a += Rows * patch.a_stride;
    patch.c += Rows * patch.c_stride;
    patch.ahead += patch.depth / step_size * patch.ahead_step;
  }
  if constexpr (Rows > 1) add_patches<Rows - 1>(patch, rows, strip);
}

// A copy in f32, padded with zeros to whole steps.
template <class T>
HWY_INLINE Strip<float> widened(const Strip<T>& strip, int64_t depth, float* memory) {
  Strip<float> copy;
  for (int j = 0; j < strip_rows; ++j) {
    float* row = memory + j * staged_stride(longest_chunk);
    store(zeros(), row + round_up(depth, step_size) - lanes);
    int64_t col = 0;
#pragma GCC unroll 4
    for (; col + lanes <= depth; col += lanes) store(load(strip[j] + col), row + col);
    if (col < depth) store(load(strip[j] + col, depth - col), row + col);
    copy[j] = row;
  }
  return copy;
}

template <class T>
void add_products_as(const View& a, const View& b, const View& c) {
  HWY_ALIGN float spare[strip_rows * staged_stride(longest_chunk)];
  const Partition chunks{a.cols, ceil_div(a.cols, longest_chunk), step_size};
  const int64_t patches = ceil_div(a.rows, patch_rows);
  // One patch is done with a strip before memory could deliver the next.
  const int64_t lead = (patches == 1 ? 3 : 1) * strip_rows;
  const auto ahead_step = static_cast<uintptr_t>(ceil_div(step_size * sizeof(T), patches));
  for (int64_t chunk = 0; chunk < chunks.parts; ++chunk) {
    const Range depth = chunks[chunk];
    const bool copies = depth.size() % step_size != 0 || (sizeof(T) == 2 && patches > 3);
    for (int64_t first = 0; first < b.rows; first += strip_rows) {
      // Past b's last row a strip repeats that row, and its sums fall in c's padding.
      Strip<T> strip;
      for (int j = 0; j < strip_rows; ++j) strip[j] = b.row<T>(std::min(first + j, b.rows - 1)) + depth.begin;
      const int64_t later = first + lead;
      const int64_t ahead =
          later < b.rows ? later * b.stride + depth.begin : (later - b.rows) * b.stride + depth.end;
      Patch patch{.a = a.as<float>() + depth.begin,
                  .a_stride = a.stride,
                  .depth = round_up(depth.size(), step_size),
                  .c = c.as<float>() + first,
                  .c_stride = c.stride,
                  .ahead = std::bit_cast<uintptr_t>(b.data) + ahead * sizeof(T),
                  .ahead_stride = b.stride * sizeof(T),
                  .ahead_step = ahead_step};
      if (copies) {
        add_patches<patch_rows>(patch, a.rows, widened(strip, depth.size(), spare));
      } else {
        add_patches<patch_rows>(patch, a.rows, strip);
      }
    }
  }
}

void add_products(const View& a, const View& b, const View& c) {
  with_storage(b.dtype, [&]<class T>(T) { add_products_as<T>(a, b, c); });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(add_products);

namespace {

// A power of two of them, so that threads get equal shares even of a small matrix.
Partition column_parts(int64_t cols, int64_t depth) {
  constexpr int64_t least_weights = 1 << 15;
  constexpr int64_t least_cols = 64;
  constexpr int64_t most_cols = 256;
  constexpr int64_t enough_tasks = 16;
  const int64_t small =
      std::clamp<int64_t>(std::min(cols / least_cols, cols * depth / least_weights), 1, enough_tasks);
  const auto parts =
      std::max(std::bit_floor<uint64_t>(small), std::bit_ceil<uint64_t>(ceil_div(cols, most_cols)));
  return {cols, static_cast<int64_t>(parts), 16};
}

}  // namespace

View padded_copy(const View& a, float* memory) {
  const int64_t stride = staged_stride(round_up(a.cols, dot_step));
  const View copy{memory, DType::f32, a.rows, a.cols, stride};
  copy_matrix(a, copy);
  for (int64_t row = 0; row < a.rows; ++row)
    std::fill_n(copy.row<float>(row) + a.cols, stride - a.cols, 0.0F);
  return copy;
}

void add_dot_products(const View& a, const View& b, const View& c) {
  HWY_DYNAMIC_DISPATCH(add_products)(a, b, c);
}

// With little depth, adding up the lanes would outweigh the products. With more rows, copying b pays, and
// sooner if the processor multiplies bf16 as it is.
bool has_few_rows(const kernel::Matmul& call) {
  constexpr int64_t least_depth = 128;
  const int64_t most_rows = call.a.dtype == DType::bf16 && multiplies_bf16() ? 8 : 64;
  return !call.transpose_a && call.transpose_b && call.c.rows <= most_rows && call.depth() >= least_depth;
}

void multiply_few_rows(ThreadPool& pool, const kernel::Matmul& call) {
  const View a =
      padded_copy(call.a, body_scratch(call.a.rows * staged_stride(round_up(call.a.cols, dot_step))));
  const Partition parts = column_parts(call.c.cols, a.cols);
  for_each_task(pool, parts.parts, [&](int64_t part) {
    const Range cols = parts[part];
    const View c = call.c.col_range(cols);
    const int64_t stride = staged_stride(c.cols);
    const std::span memory(thread_scratch(c.rows * stride), c.rows * stride);
    const View sums{memory.data(), DType::f32, c.rows, c.cols, stride};
    std::ranges::fill(memory, 0.0F);
    // With no stride, every row is the bias.
    if (call.bias.present())
      copy_matrix({call.bias.col_range(cols).data, call.bias.dtype, c.rows, c.cols, 0}, sums);
    if (call.accumulate) copy_matrix(c, sums);
    add_dot_products(a, call.b.row_range(cols), sums);
    if (call.scale != 1)
      for (float& sum : memory) sum *= call.scale;
    copy_matrix(sums, c);
  });
}

}  // namespace troupe::cpu
#endif
