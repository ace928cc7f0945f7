// The general attention's backward pass: one launch for the queries' gradient, then one for the keys' and
// values'. Both work out the softmax again, so that each element of a gradient has a single owner.
#include "kernels/cuda/attention_sinks.hpp"
#include "kernels/cuda/attention_tiles.cuh"
#include "kernels/cuda/bodies.hpp"

namespace troupe::cuda {
namespace {

// output · output_gradient for each row of the patch: the mean of its weights' gradients under the softmax.
__device__ __forceinline__ PatchRow mean_gradients(const kernel::AttentionBackward& call,
                                                   const HeadTile& tile, int head_size) {
  PatchRow means{};
  for (int col = 0; col < head_size; col += tile_size) {
    const Patch output = load_patch(call.forward.output, tile.window(head_size, col));
    const Patch incoming = load_patch(call.output_gradient, tile.window(head_size, col));
    for (int i = 0; i < patch_size; ++i)
      for (int j = 0; j < patch_size; ++j) means[i] += output[i][j] * incoming[i][j];
  }
  TROUPE_UNROLL
  for (int i = 0; i < patch_size; ++i) means[i] = reduce_in_warp(means[i], patches_across, Sum{});
  return means;
}

// Zero past the tile's end.
__device__ float of_token(const View& per_head, const HeadTile& tile, int index) {
  return index < tile.count ? *at<float>(per_head, tile.first + index, tile.head) : 0;
}

// Also leaves the mean gradients in the scratch.
template <int SliceTiles, bool Drops>
__global__ void __launch_bounds__(block_size, 1)
    differentiate_queries(kernel::AttentionBackward call, Scoring scoring, DocumentTiles tiles) {
  const kernel::Attention& forward = call.forward;
  const auto head_size = static_cast<int>(forward.pattern.head_size);
  const Assignment own = assignment_in<SliceTiles>(tiles, call.query_gradient, head_size);
  if (own.tile.count <= 0) return;
  const int key_head = key_head_of(forward.pattern, own.tile.head);
  const Partners keys = find_partners(own.tile, [&](int query) { return keys_seen_by(forward, query); });
  const QueryNoise<Drops> noise(forward, own.tile);

  const PatchRow means = mean_gradients(call, own.tile, head_size);
  PatchRow log_sums;
  TROUPE_UNROLL
  for (int i = 0; i < patch_size; ++i) {
    log_sums[i] = of_token(forward.log_sum, own.tile, patch_row() + i);
    if (own.first_col == 0 && patch_lane() == 0 && patch_row() + i < own.tile.count)
      *at<float>(call.scratch, own.tile.first + patch_row() + i, own.tile.head) = means[i];
  }

  Slice<SliceTiles> gradient{};
  for (int first = keys.all.begin; first < keys.all.end; first += tile_size) {
    const HeadTile key_tile{first, within_tile(keys.all.end - first), key_head};
    const Patch dots = dot_products(forward.query, own.tile, forward.key, key_tile, head_size);
    Patch slopes = dot_products(call.output_gradient, own.tile, forward.value, key_tile, head_size);
    TROUPE_UNROLL
    for (int i = 0; i < patch_size; ++i) {
      TROUPE_UNROLL
      for (int j = 0; j < patch_size; ++j) {
        const int key = first + spread_col(j);
        const float score = scoring.score_of(dots[i][j]);
        const float weight = exponential(score - log_sums[i]);
        const float slope = slopes[i][j] * noise.factor(i, key);
        slopes[i][j] =
            keys.of_row[i].contains(key) ? weight * (slope - means[i]) * scoring.slope_at(score) : 0;
      }
    }
    add_weighted(gradient, slopes, forward.key, key_tile, head_size, own.first_col);
  }
  store_slice(gradient, call.query_gradient, own, head_size);
}

// Here a patch's rows are keys and its columns are queries.
template <int SliceTiles, bool Drops>
__global__ void __launch_bounds__(block_size, 1)
    differentiate_keys(kernel::AttentionBackward call, Scoring scoring, DocumentTiles tiles) {
  const kernel::Attention& forward = call.forward;
  const auto head_size = static_cast<int>(forward.pattern.head_size);
  const Assignment own = assignment_in<SliceTiles>(tiles, call.key_gradient, head_size);
  if (own.tile.count <= 0) return;
  const Partners queries = find_partners(own.tile, [&](int key) { return queries_seeing(forward, key); });
  const auto group_start =
      static_cast<int>(own.tile.head * forward.pattern.group_size - forward.pattern.group_offset);
  const auto group_end = static_cast<int>(group_start + forward.pattern.group_size);
  const auto heads = static_cast<int>(forward.query.cols / head_size);
  const kernel::Dropout dropout(Drops ? forward.pattern.noise.rate : 0);
  int positions[patch_size] = {};  // Of the keys in their documents.
  if constexpr (Drops) {
    TROUPE_UNROLL
    for (int i = 0; i < patch_size; ++i) {
      const int key = own.tile.first + patch_row() + i;
      positions[i] = key - document_start(forward, key);
    }
  }

  Slice<SliceTiles> key_gradient{};
  Slice<SliceTiles> value_gradient{};
  for (int head = group_start > 0 ? group_start : 0; head < group_end && head < heads; ++head) {
    for (int first = queries.all.begin; first < queries.all.end; first += tile_size) {
      const HeadTile query_tile{first, within_tile(queries.all.end - first), head};
      Patch weights = dot_products(forward.key, own.tile, forward.query, query_tile, head_size);
      Patch slopes = dot_products(forward.value, own.tile, call.output_gradient, query_tile, head_size);
      TROUPE_UNROLL
      for (int j = 0; j < patch_size; ++j) {
        const float log_sum = of_token(forward.log_sum, query_tile, spread_col(j));
        const float mean = of_token(call.scratch, query_tile, spread_col(j));
        const auto bits = Drops ? bits_of(forward.pattern, query_tile, spread_col(j)) : kernel::RandomBits{};
        TROUPE_UNROLL
        for (int i = 0; i < patch_size; ++i) {
          const bool seen = queries.of_row[i].contains(first + spread_col(j));
          const float score = scoring.score_of(weights[i][j]);
          const float weight = seen ? exponential(score - log_sum) : 0;
          const float factor = Drops && dropout.drops(bits[positions[i]]) ? 0 : dropout.boost;
          weights[i][j] = weight * factor;
          slopes[i][j] = seen ? weight * (slopes[i][j] * factor - mean) * scoring.slope_at(score) : 0;
        }
      }
      add_weighted(value_gradient, weights, call.output_gradient, query_tile, head_size, own.first_col);
      add_weighted(key_gradient, slopes, forward.query, query_tile, head_size, own.first_col);
    }
  }
  store_slice(key_gradient, call.key_gradient, own, head_size);
  store_slice(value_gradient, call.value_gradient, own, head_size);
}

template <bool Drops>
void differentiate(const Queue& queue, const kernel::AttentionBackward& call) {
  const int64_t head_size = call.forward.pattern.head_size;
  const Scoring scoring(call.forward.pattern);
  const DocumentTiles tiles(queue, call.forward.pattern.offsets, call.forward.query.rows);
  with_slices(tiles, call.query_gradient, head_size, [&]<int SliceTiles>(Slice<SliceTiles>, Grid grid) {
    launch(queue, differentiate_queries<SliceTiles, Drops>, grid, call, scoring, tiles);
  });
  with_slices(tiles, call.key_gradient, head_size, [&]<int SliceTiles>(Slice<SliceTiles>, Grid grid) {
    launch(queue, differentiate_keys<SliceTiles, Drops>, grid, call, scoring, tiles);
  });
}

}  // namespace

void run(const Queue& queue, const kernel::AttentionBackward& call) {
  (call.forward.pattern.noise.rate > 0 ? differentiate<true> : differentiate<false>)(queue, call);
  add_sink_gradient(queue, call);
}

}  // namespace troupe::cuda
