// An embedding's derivative. The inputs are sorted by the table's row and then by position, so one thread
// owns each pack of the table and meets its inputs in order.
#include <utility>

#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/reductions.cuh"

namespace troupe::cuda {
namespace {

// The table's row above the input's position, so no two are equal.
using Key = uint64_t;

constexpr uint32_t no_row = UINT32_MAX;  // For an input that adds nothing.
constexpr int longest_block_sort = 1024;
constexpr int scatter_pack = 4;
constexpr int inputs_in_flight = 8;

__device__ uint32_t row_of(Key key) { return static_cast<uint32_t>(key >> 32); }
__device__ uint32_t position_of(Key key) { return static_cast<uint32_t>(key); }

__device__ uint32_t target_of(const kernel::ScatterRows& call, int64_t position) {
  const int64_t index = *at<int32_t>(call.indices, position);
  const int64_t row = index - call.first;
  return index == call.ignored || row < 0 || row >= call.table.rows ? no_row : static_cast<uint32_t>(row);
}

// Each block sorts a run of two keys per thread, by a bitonic network.
__global__ void __launch_bounds__(longest_block_sort / 2) sort_runs(kernel::ScatterRows call, Key* sorted) {
  Key* keys = shared_memory<Key>();
  const unsigned length = 2 * blockDim.x;
  const int64_t first = int64_t{blockIdx.x} * length;
  for (unsigned i = threadIdx.x; i < length; i += blockDim.x)
    keys[i] = first + i < call.input.rows ? Key{target_of(call, first + i)} << 32 | (first + i) : ~Key{0};
  __syncthreads();
  for (unsigned span = 2; span <= length; span *= 2) {
    for (unsigned distance = span / 2; distance > 0; distance /= 2) {
      const unsigned low = 2 * threadIdx.x - (threadIdx.x & (distance - 1));
      const Key a = keys[low];
      const Key b = keys[low + distance];
      if ((a > b) == ((low & span) == 0)) {
        keys[low] = b;
        keys[low + distance] = a;
      }
      __syncthreads();
    }
  }
  for (unsigned i = threadIdx.x; i < length && first + i < call.input.rows; i += blockDim.x)
    sorted[first + i] = keys[i];
}

// Merges pairs of runs. A key's new place is its place in its own run plus its place in the other.
__global__ void merge_runs(const Key* from, Key* to, int64_t count, int64_t length) {
  for_each_pack<1>(1, count, [&](int64_t /*row*/, int64_t i, int64_t /*left*/) {
    const Key key = from[i];
    const int64_t other = (i & -length) ^ length;
    int64_t low = other;
    int64_t high = other + length < count ? other + length : count;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (from[middle] < key) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    to[(i & ~length) + (low - other)] = key;
  });
}

// The threads of a row's first key do all its work.
template <class T>
__global__ void add_sorted(kernel::ScatterRows call, const Key* keys) {
  const int64_t count = call.input.rows;
  for_each_pack<scatter_pack>(count, call.input.cols, [&](int64_t first, int64_t col, int64_t left) {
    const uint32_t row = row_of(keys[first]);
    if (row == no_row || (first > 0 && row_of(keys[first - 1]) == row)) return;
    auto sum = load<scatter_pack>(at<float>(call.table, row, col), left);
    for (int64_t next = first; next < count && row_of(keys[next]) == row; next += inputs_in_flight) {
      Key ahead[inputs_in_flight];
      Pack<T, scatter_pack> inputs[inputs_in_flight] = {};
      TROUPE_UNROLL
      for (int k = 0; k < inputs_in_flight; ++k) ahead[k] = next + k < count ? keys[next + k] : ~Key{0};
      TROUPE_UNROLL
      for (int k = 0; k < inputs_in_flight; ++k)
        if (row_of(ahead[k]) == row)
          inputs[k] = fetch<scatter_pack>(at<T>(call.input, position_of(ahead[k]), col), left);
      for (const Pack<T, scatter_pack>& input : inputs)
        for (int i = 0; i < scatter_pack; ++i) sum[i] += widen(input)[i];
    }
    store(sum, at<float>(call.table, row, col), left);
  });
}

template <class T>
__global__ void add_distinct(kernel::ScatterRows call) {
  for_each_pack<pack_size<T>>(call.input.rows, call.input.cols,
                              [&](int64_t position, int64_t col, int64_t left) {
                                const uint32_t row = target_of(call, position);
                                if (row == no_row) return;
                                const auto input = load<pack_size<T>>(at<T>(call.input, position, col), left);
                                auto sum = load<pack_size<T>>(at<T>(call.table, row, col), left);
                                for (int i = 0; i < pack_size<T>; ++i) sum[i] += input[i];
                                store(sum, at<T>(call.table, row, col), left);
                              });
}

const Key* sort_inputs(const Queue& queue, Scratch& scratch, const kernel::ScatterRows& call) {
  const int64_t count = call.input.rows;
  Key* keys = scratch.take<Key>(2 * count);
  Key* spare = keys + count;
  const int run_length = team_of(count, 2, longest_block_sort);
  launch(queue, sort_runs, {ceil_div(count, run_length), run_length / 2, run_length * sizeof(Key)}, call,
         keys);
  for (int64_t length = run_length; length < count; length *= 2) {
    launch(queue, merge_runs, pack_grid(1, count, 1), keys, spare, count, length);
    std::swap(keys, spare);
  }
  return keys;
}

}  // namespace

void run(const Queue& queue, Scratch& scratch, const kernel::ScatterRows& call) {
  const View& input = call.input;
  with_float_type(input.dtype, [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, float>) {
      if (call.table.dtype != DType::f32)
        return launch(queue, add_distinct<T>, pack_grid(input.rows, input.cols, pack_size<T>), call);
    }
    launch(queue, add_sorted<T>, pack_grid(input.rows, input.cols, scatter_pack), call,
           sort_inputs(queue, scratch, call));
  });
}

}  // namespace troupe::cuda
