// A thread decodes eight neighbouring weights at a time, so a warp reads and writes whole cache lines.
#include "kernels/cuda/packed_weights.hpp"

#include "kernels/code_books.hpp"
#include "kernels/cuda/experts/slots.cuh"
#include "kernels/cuda/reductions.cuh"

namespace troupe::cuda {
namespace packed_weights {
namespace {

using kernel::Codes;
using kernel::PackedFormat;

constexpr int octet = 8;
constexpr size_t book_bytes = sizeof(kernel::CodeBook);
constexpr int block_warps = block_size / warp_size;

// In shared memory each code has a bank of its own. The whole block must call this.
__device__ __forceinline__ void load_book(Codes codes) {
  if (codes != Codes::int8 && threadIdx.x < 16)
    shared_memory<float>()[threadIdx.x] = kernel::code_value(codes, static_cast<int>(threadIdx.x));
  __syncthreads();
}

// weight_at, for eight weights from a multiple of 8. Those past the row's end are zero.
__device__ __forceinline__ Floats<octet> octet_at(const PackedFormat& format, const uint8_t* row, int col) {
  Floats<octet> weights;
  const int left = format.cols - col;
  if (format.codes == Codes::int8) {
    const float scale = kernel::scale_of(format, row, 0);
    TROUPE_UNROLL
    for (int i = 0; i < octet; ++i) {
      // At the row's end, the second word may be the scale's.
      const auto code = static_cast<int8_t>(kernel::word_at<uint32_t>(row, col / 4 + i / 4) >> i % 4 * 8);
      weights[i] = i < left ? static_cast<float>(code) * scale * kernel::int8_step : 0;
    }
    return weights;
  }
  const auto codes = kernel::word_at<uint32_t>(row, col / octet);
  const int shift = __popc(format.group - 1);
  TROUPE_UNROLL
  for (int i = 0; i < octet; ++i) weights[i] = shared_memory<float>()[codes >> 4 * (i ^ 1) & 15];
  if (format.group >= octet) {
    const float scale = kernel::scale_of(format, row, col >> shift);
    TROUPE_UNROLL
    for (int i = 0; i < octet; ++i) weights[i] *= scale;
  } else {
    TROUPE_UNROLL
    for (int i = 0; i < octet; ++i)
      weights[i] = i < left ? weights[i] * kernel::scale_of(format, row, (col + i) >> shift) : 0;
  }
  return weights;
}

// Each matrix has as many blocks.
template <class T>
__global__ void __launch_bounds__(block_size) decode_boxes(const TROUPE_IN_PLACE Decoding call, int blocks) {
  const int matrix = static_cast<int>(blockIdx.x) / blocks;
  if (call.offsets.present() &&
      experts::index_at(call.offsets, matrix) == experts::index_at(call.offsets, matrix + 1))
    return;
  load_book(call.format.codes);
  const auto rows = static_cast<int>(call.box.rows.size());
  const auto cols = static_cast<int>(call.box.cols.size());
  const int per_row = (cols + octet - 1) / octet;
  const int64_t first_row =
      matrix * (static_cast<int>(call.weights.rows) / static_cast<int>(call.matrices)) + call.box.rows.begin;
  for (auto index = static_cast<int>(blockIdx.x % blocks * block_size + threadIdx.x); index < rows * per_row;
       index += blocks * block_size) {
    const int row = index / per_row;
    const int col = index % per_row * octet;
    store(octet_at(call.format, at<uint8_t>(call.weights, first_row + row),
                   static_cast<int>(call.box.cols.begin) + col),
          at<T>(call.output, matrix * rows + row, col), cols - col);
  }
}

// A warp's dot products of one packed row with `count` rows of the input, from `first`. Every lane gets them.
template <class T, int Rows>
__device__ __forceinline__ Floats<Rows> dot_in_warp(const PackedFormat& format, const uint8_t* packed,
                                                    const View& input, int first, int count) {
  Floats<Rows> sums{};
  for (auto col = static_cast<int>(threadIdx.x % warp_size * octet); col < format.cols;
       col += warp_size * octet) {
    const Floats<octet> weights = widen(narrow<T>(octet_at(format, packed, col)));
    TROUPE_UNROLL
    for (int row = 0; row < Rows; ++row) {
      if (row >= count) break;
      const Floats<octet> factors = load<octet>(at<T>(input, first + row, col), format.cols - col);
      TROUPE_UNROLL
      for (int i = 0; i < octet; ++i) sums[row] += factors[i] * weights[i];
    }
  }
  TROUPE_UNROLL
  for (int row = 0; row < Rows; ++row) {
    if (row < count) sums[row] = reduce_in_warp(sums[row], warp_size, Sum());
  }
  return sums;
}

template <class Call>
__device__ __forceinline__ void store_sum(const Call& call, float sum, int row, int col, int bias_row) {
  if (threadIdx.x % warp_size != 0) return;
  float base = call.accumulate ? experts::load_one(call.output, row, col) : 0;
  if (call.bias.present()) base = experts::load_one(call.bias, bias_row, col);
  experts::store_one(call.scale * sum + base, call.output, row, col);
}

// A warp has a column of the output.
template <class T>
__global__ void __launch_bounds__(block_size) multiply_rows(const TROUPE_IN_PLACE kernel::PackedMatmul call) {
  load_book(call.format.codes);
  const auto col = static_cast<int>(blockIdx.x * block_warps + threadIdx.x / warp_size);
  if (col >= call.output.cols) return;
  const auto rows = static_cast<int>(call.output.rows);
  const Floats<most_fused_rows> sums =
      dot_in_warp<T, most_fused_rows>(call.format, at<uint8_t>(call.weights, col), call.input, 0, rows);
  TROUPE_UNROLL
  for (int row = 0; row < most_fused_rows; ++row) {
    if (row < rows) store_sum(call, sums[row], row, col, 0);
  }
}

// A warp has an element of the output. Neighbouring blocks have the same columns, and may share an expert.
template <class T>
__global__ void __launch_bounds__(block_size, 1)
    multiply_slots(const TROUPE_IN_PLACE kernel::GroupedMatmul call) {
  load_book(call.format.codes);
  const auto slots = static_cast<unsigned>(call.output.rows);
  const auto slot = static_cast<int>(blockIdx.x % slots);
  const auto col = static_cast<int>(blockIdx.x / slots * block_warps + threadIdx.x / warp_size);
  const auto count = static_cast<int>(call.experts());
  const auto start = [&](int expert) { return experts::index_at(call.offsets, expert); };
  if (col >= call.output.cols || slot >= start(count)) return;
  const int expert = experts::find_expert(count, slot, start);
  const Floats<1> sums =
      dot_in_warp<T, 1>(call.format, at<uint8_t>(call.weights, expert * call.output.cols + col),
                        call.input.matrix, experts::row_of(call.input, slot), 1);
  store_sum(call, sums[0], slot, col, expert);
}

}  // namespace
}  // namespace packed_weights

void decode(const Queue& queue, const Decoding& call) {
  using packed_weights::book_bytes, packed_weights::octet;
  // A thread has several octets, which repays loading the book.
  const int64_t octets = call.box.rows.size() * ceil_div(call.box.cols.size(), octet);
  const auto blocks = static_cast<int>(ceil_div(octets, 4 * block_size));
  with_float_type(call.output.dtype, [&]<class T>(T) {
    launch(queue, packed_weights::decode_boxes<T>, {call.matrices * blocks, block_size, book_bytes}, call,
           blocks);
  });
}

void run_fused(const Queue& queue, const kernel::PackedMatmul& call) {
  using packed_weights::block_warps, packed_weights::book_bytes;
  const Grid grid{ceil_div(call.output.cols, block_warps), block_size, book_bytes};
  with_float_type(call.output.dtype,
                  [&]<class T>(T) { launch(queue, packed_weights::multiply_rows<T>, grid, call); });
}

void run_fused(const Queue& queue, const kernel::GroupedMatmul& call) {
  using packed_weights::block_warps, packed_weights::book_bytes;
  const Grid grid{call.output.rows * ceil_div(call.output.cols, block_warps), block_size, book_bytes};
  with_float_type(call.output.dtype,
                  [&]<class T>(T) { launch(queue, packed_weights::multiply_slots<T>, grid, call); });
}

}  // namespace troupe::cuda
