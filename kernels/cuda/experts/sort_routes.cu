// A stable counting sort of the tokens' visits by expert. Tokens are taken in groups of 32, and a slot is its
// expert's offset, plus the expert's visits from earlier groups, plus those from earlier tokens of the group.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/experts/slots.cuh"
#include "kernels/cuda/reductions.cuh"

namespace troupe::cuda {
namespace experts {
namespace {

// One group's visits to one expert.
struct Visits {
  uint32_t tokens;  // A bit for each.
  int32_t earlier;
};

struct VisitTable {
  __device__ Visits& of(int64_t expert, int64_t group) const { return visits[expert * groups + group]; }

  Visits* visits;
  int64_t groups;
};

// A warp for each group. For now, a token's places get its experts.
template <class T>
__global__ void note_visits(const TROUPE_IN_PLACE kernel::SortRoutes call, VisitTable table) {
  constexpr int size = pack_size<T>;
  const int64_t token = int64_t{blockIdx.x} * warp_size + threadIdx.x;
  const int64_t most = token < call.weights.rows ? call.places.cols : 0;
  int64_t taken = 0;
  for (int first = 0; first < call.weights.cols; first += size) {
    const int64_t left = call.weights.cols - first;
    const auto weights = taken < most ? load<size>(at<T>(call.weights, token, first), left) : Floats<size>{};
    TROUPE_UNROLL
    for (int i = 0; i < size; ++i) {
      if (i >= left) break;
      const bool visits = weights[i] != 0 && taken < most;
      if (visits) *at<int32_t>(call.places, token, taken++) = first + i;
      const uint32_t tokens = __ballot_sync(whole_warp, visits);
      if (threadIdx.x == 0) table.of(first + i, blockIdx.x).tokens = tokens;
    }
  }
  for (; taken < most; ++taken) *at<int32_t>(call.places, token, taken) = -1;
}

// Calls write(i, the sum of read(j) for j < i) after read(i), for each i below `count`. The whole block must
// call it, and each thread takes a run. Returns the sum of all.
template <class Read, class Write>
__device__ __forceinline__ int scan(int64_t count, Read read, Write write) {
  const int64_t begin = count * threadIdx.x / blockDim.x;
  const int64_t end = count * (threadIdx.x + 1) / blockDim.x;
  int sum = 0;
  for (int64_t i = begin; i < end; ++i) sum += read(i);
  int before = 0;
  for (int distance = 1; distance < warp_size; distance *= 2) {
    const int other = __shfl_xor_sync(whole_warp, sum, distance);
    if ((threadIdx.x & distance) != 0) before += other;
    sum += other;
  }
  int* of_warp = shared_memory<int>();
  if (threadIdx.x % warp_size == 0) of_warp[threadIdx.x / warp_size] = sum;
  __syncthreads();
  int total = 0;
  for (unsigned warp = 0; warp < blockDim.x / warp_size; ++warp) {
    if (warp == threadIdx.x / warp_size) before += total;
    total += of_warp[warp];
  }
  for (int64_t i = begin; i < end; ++i) {
    const int value = read(i);
    write(i, before);
    before += value;
  }
  return total;
}

Grid scan_grid(int64_t blocks, int64_t count) {
  return {blocks, team_of(count, warp_size, block_size), reduction_bytes};
}

// A block for each expert. For now, its offset gets its number of slots.
__global__ void __launch_bounds__(block_size) count_earlier_visits(VisitTable table, View offsets) {
  const int total = scan(
      table.groups, [&](int64_t group) { return __popc(table.of(blockIdx.x, group).tokens); },
      [&](int64_t group, int earlier) { table.of(blockIdx.x, group).earlier = earlier; });
  if (threadIdx.x == 0) *at<int32_t>(offsets, blockIdx.x) = total;
}

__global__ void __launch_bounds__(block_size) sum_offsets(View offsets) {
  const int total = scan(
      offsets.rows - 1, [&](int64_t expert) { return index_at(offsets, expert); },
      [&](int64_t expert, int offset) { *at<int32_t>(offsets, expert) = offset; });
  if (threadIdx.x == 0) *at<int32_t>(offsets, offsets.rows - 1) = total;
}

__global__ void place_visits(const TROUPE_IN_PLACE kernel::SortRoutes call, VisitTable table) {
  for_each_pack<1>(call.places.rows, call.places.cols, [&](int64_t token, int64_t col, int64_t /*left*/) {
    int32_t& place = *at<int32_t>(call.places, token, col);
    if (place < 0) return;
    const Visits visits = table.of(place, token / warp_size);
    place = index_at(call.offsets, place) + visits.earlier +
            __popc(visits.tokens & ((1U << token % warp_size) - 1));
    *at<int32_t>(call.tokens, place) = static_cast<int32_t>(token);
  });
}

}  // namespace
}  // namespace experts

void run(const Queue& queue, Scratch& scratch, const kernel::SortRoutes& call) {
  const int64_t count = call.weights.cols;
  const int64_t groups = ceil_div(call.weights.rows, warp_size);
  const experts::VisitTable table{scratch.take<experts::Visits>(count * groups), groups};
  with_float_type(call.weights.dtype, [&]<class T>(T) {
    launch(queue, experts::note_visits<T>, {groups, warp_size}, call, table);
  });
  launch(queue, experts::count_earlier_visits, experts::scan_grid(count, groups), table, call.offsets);
  launch(queue, experts::sum_offsets, experts::scan_grid(1, count), call.offsets);
  launch(queue, experts::place_visits, pack_grid(call.places.rows, call.places.cols, 1), call, table);
}

}  // namespace troupe::cuda
