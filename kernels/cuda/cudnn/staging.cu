#include "kernels/cuda/cudnn/staging.hpp"
#include "kernels/cuda/launch.cuh"

namespace troupe::cuda::cudnn {
namespace {

// A thread for each item.
Grid grid_over(int64_t items) { return {ceil_div(items, block_size)}; }

__device__ int64_t own_item() { return int64_t{blockIdx.x} * block_size + threadIdx.x; }

struct Tables {
  const int32_t* starts;
  int64_t starts_stride;
  int64_t documents;
  int64_t tokens;
  Extent capacity;
  int operands;
  int64_t strides[operand::count];
  int64_t* offsets[operand::count];
  int32_t* lengths;
};

__device__ int64_t start_of(const Tables& tables, int64_t document) {
  return document < tables.documents ? tables.starts[document * tables.starts_stride] : tables.tokens;
}

__global__ void tables_kernel(Tables tables) {
  const int64_t document = own_item();
  if (document > tables.capacity.documents) return;
  const int64_t start = start_of(tables, document);
  TROUPE_UNROLL
  for (int index = 0; index < operand::count; ++index) {
    if (index < tables.operands) tables.offsets[index][document] = start * tables.strides[index];
  }
  if (document == tables.capacity.documents) return;
  const int64_t length = start_of(tables, document + 1) - start;
  // A call that understates its longest document must not send cuDNN past the end of its workspace.
  tables.lengths[document] =
      static_cast<int32_t>(length < tables.capacity.longest ? length : tables.capacity.longest);
}

// The padded elements number less than 2^31, so their indices divide in 32 bits.
struct LogSums {
  float* packed;
  float* padded;
  const int64_t* offsets;
  const int32_t* lengths;
  int64_t count;
  uint32_t heads;
  uint32_t longest;
};

template <bool ToPadded>
__global__ void log_sum_kernel(LogSums sums) {
  if (own_item() >= sums.count) return;
  const auto item = static_cast<uint32_t>(own_item());
  const uint32_t position = item % sums.longest;
  const uint32_t head = item / sums.longest % sums.heads;
  const uint32_t document = item / sums.longest / sums.heads;
  const bool real = static_cast<int32_t>(position) < sums.lengths[document];
  const int64_t packed = sums.offsets[document] + int64_t{position} * sums.heads + head;
  if constexpr (ToPadded) {
    sums.padded[item] = real ? sums.packed[packed] : 0;
  } else if (real) {
    sums.packed[packed] = sums.padded[item];
  }
}

template <bool ToPadded>
void move_log_sum(cudaStream_t stream, View log_sum, const GraphShape& shape, const Bindings& bindings) {
  const LogSums sums{log_sum.as<float>(),
                     static_cast<float*>(bindings.operands[operand::log_sum]),
                     bindings.offsets[operand::log_sum],
                     bindings.lengths,
                     shape.capacity.padded_tokens() * shape.layout.heads,
                     static_cast<uint32_t>(shape.layout.heads),
                     static_cast<uint32_t>(shape.capacity.longest)};
  launch({stream, "attention's log_sum"}, log_sum_kernel<ToPadded>, grid_over(sums.count), sums);
}

// Counts and strides are in runs of 16 bytes.
__global__ void copy_kernel(const uint4* from, int64_t from_stride, uint4* to, int64_t to_stride,
                            uint32_t cols, int64_t count) {
  if (own_item() >= count) return;
  const auto item = static_cast<uint32_t>(own_item());
  to[item / cols * to_stride + item % cols] = from[item / cols * from_stride + item % cols];
}

}  // namespace

void write_tables(cudaStream_t stream, View offsets, int64_t tokens, const GraphShape& shape,
                  const Bindings& bindings) {
  Tables tables{.starts = offsets.as<int32_t>(),
                .starts_stride = offsets.stride,
                .documents = offsets.rows - 1,
                .tokens = tokens,
                .capacity = shape.capacity,
                .operands = shape.layout.operands(),
                .lengths = bindings.lengths};
  for (int index = 0; index < tables.operands; ++index) {
    tables.strides[index] = shape.layout.strides[index];
    tables.offsets[index] = bindings.offsets[index];
  }
  launch({stream, "attention's tables"}, tables_kernel, grid_over(shape.capacity.documents + 1), tables);
}

void pad_log_sum(cudaStream_t stream, View log_sum, const GraphShape& shape, const Bindings& bindings) {
  move_log_sum<true>(stream, log_sum, shape, bindings);
}

void unpad_log_sum(cudaStream_t stream, View log_sum, const GraphShape& shape, const Bindings& bindings) {
  move_log_sum<false>(stream, log_sum, shape, bindings);
}

void copy_rows(cudaStream_t stream, View from, View to) {
  const int64_t run = static_cast<int64_t>(sizeof(uint4)) / size_of(from.dtype);
  const int64_t count = from.size() / run;
  launch({stream, "attention's copy"}, copy_kernel, grid_over(count), from.as<const uint4>(),
         from.stride / run, to.as<uint4>(), to.stride / run, static_cast<uint32_t>(from.cols / run), count);
}

}  // namespace troupe::cuda::cudnn
