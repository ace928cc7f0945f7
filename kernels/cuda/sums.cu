// Sums of matrices, of rows and of squares. Blocks leave partial sums, which a second launch adds in order.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/reductions.cuh"

namespace troupe::cuda {
namespace {

template <class T>
__global__ void add(kernel::Add call) {
  constexpr int size = pack_size<T>;
  for_each_pack<size>(call.sum.rows, call.sum.cols, [&](int64_t row, int64_t col, int64_t left) {
    const auto input = load<size>(at<T>(call.input, row, col), left);
    auto sum = load<size>(at<T>(call.sum, row, col), left);
    for (int i = 0; i < size; ++i) sum[i] += input[i];
    store(sum, at<T>(call.sum, row, col), left);
  });
}

__global__ void add_doubles(kernel::Add call) {
  for_each_pack<1>(call.sum.rows, call.sum.cols, [&](int64_t row, int64_t col, int64_t /*left*/) {
    *at<double>(call.sum, row, col) += *at<double>(call.input, row, col);
  });
}

// Threads that meet such an element all write the same value.
template <class T>
__global__ void flag_non_finite(kernel::FlagNonFinite call) {
  constexpr int size = pack_size<T>;
  float residue = 0;
  for_each_pack<size>(call.input.rows, call.input.cols, [&](int64_t row, int64_t col, int64_t left) {
    const auto input = load<size>(at<T>(call.input, row, col), left);
    for (int i = 0; i < size; ++i) residue = fmaf(input[i], 0, residue);
  });
  if (residue != 0) *call.flag.as<double>() = NAN;
}

// A block sums a strip of columns, one cache line wide, over a slab of rows.
constexpr int strip_packs = 8;
constexpr int rows_at_once = block_size / strip_packs;

// Slab s goes to row s of `sums`.
template <class T>
__global__ void __launch_bounds__(block_size) sum_columns(View input, View sums, bool accumulate) {
  constexpr int size = pack_size<T>;
  constexpr int strip = strip_packs * size;
  const int64_t strips = gridDim.x / sums.rows;
  const int64_t slab = blockIdx.x / strips;
  const int64_t first_col = blockIdx.x % strips * strip;
  const int64_t col = first_col + threadIdx.x % strip_packs * size;
  const int64_t end = input.rows * (slab + 1) / sums.rows;

  Floats<size> own{};
  for (int64_t row = input.rows * slab / sums.rows + threadIdx.x / strip_packs; row < end;
       row += 2 * rows_at_once) {
    const int64_t left = input.cols - col;
    const auto first = fetch<size>(at<T>(input, row, col), left);
    const auto second =
        fetch<size>(at<T>(input, row + rows_at_once, col), row + rows_at_once < end ? left : 0);
    for (int i = 0; i < size; ++i) own[i] += widen(first)[i] + widen(second)[i];
  }
  auto* table = shared_memory<float>();  // [rows_at_once, strip]
  store<Space::global_or_shared>(own, table + threadIdx.x * size, size);
  __syncthreads();

  if (threadIdx.x >= strip || first_col + threadIdx.x >= input.cols) return;
  float sum = 0;
  for (int row = 0; row < rows_at_once; ++row) sum += table[row * strip + threadIdx.x];
  float* result = at<float>(sums, slab, first_col + threadIdx.x);
  *result = accumulate ? *result + sum : sum;
}

template <class T>
void launch_sum_columns(const Queue& queue, const View& input, const View& sums, bool accumulate) {
  const int64_t strips = ceil_div(input.cols, strip_packs * pack_size<T>);
  launch(queue, sum_columns<T>, {strips * sums.rows, block_size, block_size * pack_size<T> * sizeof(float)},
         input, sums, accumulate);
}

// In f64, where no square of an f32 overflows.
template <class T>
__global__ void __launch_bounds__(block_size) sum_squares(View input, double* partial_sums) {
  constexpr int size = 2 * pack_size<float>;
  double sum = 0;
  for_each_pack<size>(1, input.cols, [&](int64_t /*row*/, int64_t col, int64_t left) {
    const auto x = load<size>(at<T>(input, 0, col), left);
    for (int i = 0; i < size; ++i) sum += double{x[i]} * double{x[i]};
  });
  sum = reduce(sum, block_size, Sum{});
  if (threadIdx.x == 0) partial_sums[blockIdx.x] = sum;
}

__global__ void __launch_bounds__(block_size)
    total(const double* partial_sums, int64_t count, kernel::SumOfSquares call) {
  double sum = 0;
  for (int64_t i = threadIdx.x; i < count; i += block_size) sum += partial_sums[i];
  sum = reduce(sum, block_size, Sum{});
  if (threadIdx.x != 0) return;
  *call.sum.as<double>() += sum;
  if (call.total.present()) *call.total.as<double>() += sum;
}

}  // namespace

void run(const Queue& queue, const kernel::FlagNonFinite& call) {
  with_float_type(call.input.dtype, [&]<class T>(T) {
    launch(queue, flag_non_finite<T>, pack_grid(call.input.rows, call.input.cols, pack_size<T>), call);
  });
}

void run(const Queue& queue, const kernel::Add& call) {
  if (call.sum.dtype == DType::f64)
    return launch(queue, add_doubles, pack_grid(call.sum.rows, call.sum.cols, 1), call);
  with_float_type(call.sum.dtype, [&]<class T>(T) {
    launch(queue, add<T>, pack_grid(call.sum.rows, call.sum.cols, pack_size<T>), call);
  });
}

void add_partial_sums(const Queue& queue, const View& partial_sums, const View& sum) {
  launch_sum_columns<float>(queue, partial_sums, sum, true);
}

void run(const Queue& queue, Scratch& scratch, const kernel::ColumnSum& call) {
  constexpr int64_t slab_rows = 256;
  constexpr int64_t most_slabs = 128;
  const int64_t slabs = std::min(ceil_div(call.input.rows, slab_rows), most_slabs);
  with_float_type(call.input.dtype, [&]<class T>(T) {
    if (slabs == 1) return launch_sum_columns<T>(queue, call.input, call.sum, true);
    const int64_t stride = round_up(call.input.cols, pack_size<float>);
    const View partial_sums{scratch.take<float>(slabs * stride), DType::f32, slabs, call.input.cols, stride};
    launch_sum_columns<T>(queue, call.input, partial_sums, false);
    add_partial_sums(queue, partial_sums, call.sum);
  });
}

void run(const Queue& queue, Scratch& scratch, const kernel::SumOfSquares& call) {
  const int64_t blocks = pack_grid(1, call.input.cols, 2 * pack_size<float>, 8 * multiprocessors).blocks;
  auto* partial_sums = scratch.take<double>(blocks);
  launch(queue, call.input.dtype == DType::f32 ? sum_squares<float> : sum_squares<__nv_bfloat16>,
         {blocks, block_size, reduction_bytes}, call.input, partial_sums);
  launch(queue, total, {1, block_size, reduction_bytes}, partial_sums, blocks, call);
}

}  // namespace troupe::cuda
