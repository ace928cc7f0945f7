// The general attention's forward pass. Each row keeps its largest score so far, and rescales its sums
// whenever that grows.
#include "kernels/cuda/attention_sinks.cuh"
#include "kernels/cuda/attention_tiles.cuh"
#include "kernels/cuda/bodies.hpp"

namespace troupe::cuda {
namespace {

template <int SliceTiles, bool Drops>
__global__ void __launch_bounds__(block_size, SliceTiles == 1 ? 2 : 1)
    attend(kernel::Attention call, Scoring scoring, DocumentTiles tiles) {
  const auto head_size = static_cast<int>(call.pattern.head_size);
  const Assignment own = assignment_in<SliceTiles>(tiles, call.output, head_size);
  if (own.tile.count <= 0) return;
  const int key_head = key_head_of(call.pattern, own.tile.head);
  const Partners keys = find_partners(own.tile, [&](int query) { return keys_seen_by(call, query); });
  const QueryNoise<Drops> noise(call, own.tile);

  Slice<SliceTiles> output{};
  float largest[patch_size];
  float sums[patch_size];  // Over this thread's columns only. A row's first thread also counts the sink.
  const float sink = sink_of(call.sinks, own.tile.head);
  TROUPE_UNROLL
  for (int i = 0; i < patch_size; ++i) {
    largest[i] = fmaxf(sink, lowest_score);
    sums[i] = patch_lane() == 0 ? exponential(sink - largest[i]) : 0;
  }
  for (int first = keys.all.begin; first < keys.all.end; first += tile_size) {
    const HeadTile key_tile{first, within_tile(keys.all.end - first), key_head};
    Patch weights = dot_products(call.query, own.tile, call.key, key_tile, head_size);
    TROUPE_UNROLL
    for (int i = 0; i < patch_size; ++i) {
      PatchRow& row = weights[i];
      float peak = largest[i];
      for (int j = 0; j < patch_size; ++j) {
        row[j] = keys.of_row[i].contains(first + spread_col(j)) ? scoring.score_of(row[j]) : -INFINITY;
        peak = fmaxf(peak, row[j]);
      }
      peak = reduce_in_warp(peak, patches_across, Largest{});
      for (int j = 0; j < patch_size; ++j) row[j] = exponential(row[j] - peak);
      const float fade = exponential(largest[i] - peak);
      largest[i] = peak;
      sums[i] = sums[i] * fade + ((row[0] + row[1]) + (row[2] + row[3]));
      scale_row(output, i, fade);
      TROUPE_UNROLL
      for (int j = 0; j < patch_size; ++j) row[j] *= noise.factor(i, first + spread_col(j));
    }
    add_weighted(output, weights, call.value, key_tile, head_size, own.first_col);
  }

  TROUPE_UNROLL
  for (int i = 0; i < patch_size; ++i) {
    const float sum = reduce_in_warp(sums[i], patches_across, Sum{});
    scale_row(output, i, 1 / sum);
    if (own.first_col == 0 && patch_lane() == 0 && patch_row() + i < own.tile.count)
      *at<float>(call.log_sum, own.tile.first + patch_row() + i, own.tile.head) = largest[i] + logf(sum);
  }
  store_slice(output, call.output, own, head_size);
}

}  // namespace

void run(const Queue& queue, const kernel::Attention& call) {
  const DocumentTiles tiles(queue, call.pattern.offsets, call.query.rows);
  with_slices(tiles, call.output, call.pattern.head_size, [&]<int SliceTiles>(Slice<SliceTiles>, Grid grid) {
    launch(queue, call.pattern.noise.rate > 0 ? attend<SliceTiles, true> : attend<SliceTiles, false>, grid,
           call, Scoring(call.pattern), tiles);
  });
}

}  // namespace troupe::cuda
