// Flash attention's forward pass. Each row keeps its largest score so far, and rescales its sums whenever
// that grows.
#include "kernels/cuda/attention_sinks.cuh"
#include "kernels/cuda/exponential.cuh"
#include "kernels/cuda/flash/flash_attention.hpp"
#include "kernels/cuda/flash/walk.cuh"
#include "kernels/operands.hpp"

namespace troupe::cuda::flash {
namespace {

// One row's softmax so far.
struct RunningSoftmax {
  float largest = lowest_score;
  float sum = 0;  // Over this thread's columns only.
};

template <class T, bool Extras, class Tiling>
__global__ void __launch_bounds__(Tiling::threads, 1)
    flash_forward(const TROUPE_IN_PLACE kernel::Attention call, const TROUPE_IN_PLACE Setup setup) {
  constexpr int rows = Tiling::thread_rows;
  using Block = QueryBlock<Tiling, 1>;
  const Block block(call, setup);
  if (block.queries.empty()) return;
  start_loading<Tiling, Tiling::own_rows>(0, block.rows_of(call.query), setup.aligned);
  const Partners<Tiling> keys(setup.band, Owner::queries, block.queries);
  kernel::RandomBits bits[rows];
  TROUPE_UNROLL
  for (int row = 0; row < rows; ++row) bits[row] = Extras ? block.bits_of(row, keys) : kernel::RandomBits{};

  RunningSoftmax softmax[rows];
  Sums<Tiling::warp_rows, Block::cols> output{};
  block.for_each_step(keys, [&](int first, uint32_t key_tile, uint32_t value_tile) {
    auto weights = dot_products<T, Tiling>(0, key_tile);
    if constexpr (Extras) setup.apply_cap(weights);
    keys.mask(weights, first, -INFINITY);
    float peaks[rows];
    float fades[rows];
    TROUPE_UNROLL
    for (float& peak : peaks) peak = -INFINITY;
    weights.for_each([&](int row, int, float dot) { peaks[row] = fmaxf(peaks[row], dot); });
    TROUPE_UNROLL
    for (int row = 0; row < rows; ++row) {
      const float largest =
          fmaxf(softmax[row].largest, setup.score(reduce_in_warp(peaks[row], 4, Largest{})));
      fades[row] = ptx::ex2(softmax[row].largest - largest);
      softmax[row] = {largest, softmax[row].sum * fades[row]};
    }
    output.for_each([&](int row, int, float& sum) { sum *= fades[row]; });
    weights.for_each([&](int row, int, float& weight) {
      weight = ptx::ex2(setup.score(weight) - softmax[row].largest);
      softmax[row].sum += weight;
    });
    if (Extras && setup.drops()) {
      weights.for_each([&](int row, int col, float& weight) {
        weight = setup.dropout.drops(bits[row][first + col]) ? 0 : weight;
      });
    }
    add_weighted<T, Tiling>(output, weights, value_tile, Block::first_col());
  });

  // A sink is a last score, with no value.
  const float sink = sink_of(call.sinks, block.head) * log2_e;
  float factors[rows];
  TROUPE_UNROLL
  for (int row = 0; row < rows; ++row) {
    const float largest = fmaxf(softmax[row].largest, sink);
    const float fade = ptx::ex2(softmax[row].largest - largest);
    const float sum = reduce_in_warp(softmax[row].sum, 4, Sum{}) * fade + ptx::ex2(sink - largest);
    factors[row] = __fdividef(setup.dropout.boost * fade, sum);
    if (Block::first_col() == 0 && output.first_col() == 0 && block.query_in(row) < block.queries.end)
      *at<float>(call.log_sum, block.query_in(row), block.head) = largest * (1 / log2_e) + logf(sum);
  }
  output.for_each([&](int row, int, float& sum) { sum *= factors[row]; });
  store_sums<T, Tiling>(output, 0, block.rows_of(call.output), Block::first_col());
}

template <class T, bool Extras, class Tiling>
void attend(const Queue& queue, const GpuTraits& gpu, const kernel::Attention& call) {
  Setup setup(queue, call, kernel::has_aligned_rows(call));
  const Grid grid = QueryBlock<Tiling, 1>::grid(setup, gpu);
  launch(queue, flash_forward<T, Extras, Tiling>, grid, call, setup);
}

}  // namespace

// Each tiling is the largest whose sums fit a thread's registers.
void run(const Queue& queue, const GpuTraits& gpu, const kernel::Attention& call) {
  with_variant(call, [&]<class T, bool Extras>() {
    const int64_t head_size = call.pattern.head_size;
    if (head_size <= 64) return attend<T, Extras, Tiling<64, 32, Extras ? 32 : 64>>(queue, gpu, call);
    if (head_size <= 128) return attend<T, Extras, Tiling<128, Extras ? 16 : 32, 32>>(queue, gpu, call);
    if (head_size <= 256) return attend<T, Extras, Tiling<256, 16, Extras ? 16 : 32>>(queue, gpu, call);
    attend<T, true, Tiling<512, 16, 16>>(queue, gpu, call);
  });
}

}  // namespace troupe::cuda::flash
