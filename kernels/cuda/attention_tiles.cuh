// What the general attention's kernels share. A block owns a tile of tokens of one head, as DocumentTiles
// cuts them, and walks the tiles of the tokens that they meet.
//
// It keeps a slice of its result in registers: one or two tiles of the head's columns. A wider head takes
// several blocks, each of which works out the scores again.
#pragma once

#include "kernels/attention.hpp"
#include "kernels/cuda/document_tiles.cuh"
#include "kernels/cuda/exponential.cuh"
#include "kernels/cuda/reductions.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/random_bits.hpp"

namespace troupe::cuda {

struct Tokens {
  __device__ bool contains(int token) const { return begin <= token && token < end; }

  int begin;
  int end;
};

// Up to a tile of tokens, in one head.
struct HeadTile {
  __device__ Window window(int head_size, int first_col) const {
    return {first, int64_t{head} * head_size + first_col, count, within_tile(head_size - first_col)};
  }

  int first;
  int count;
  int head;
};

struct Assignment {
  HeadTile tile;
  int first_col;  // Of the slice, within the head.
};

template <int SliceTiles>
struct Slice {
  Patch patches[SliceTiles];
};

// Calls `visit` with a Slice that suits the head, and with the grid that covers `result`.
template <class Visitor>
void with_slices(const DocumentTiles& tiles, const View& result, int64_t head_size, Visitor visit) {
  const auto grid = [&](int64_t slice_tiles) {
    const int64_t slices = ceil_div(head_size, slice_tiles * tile_size);
    return Grid{tiles.slots(tile_size) * (result.cols / head_size) * slices, block_size, tiles_bytes};
  };
  if (head_size <= tile_size) return visit(Slice<1>{}, grid(1));
  visit(Slice<2>{}, grid(2));
}

// Neighbouring blocks take the heads of the same tokens, which share keys and values in the cache. A spare
// block's count of tokens is not positive.
template <int SliceTiles>
__device__ Assignment assignment_in(const DocumentTiles& tiles, const View& result, int head_size) {
  constexpr int slice_cols = SliceTiles * tile_size;
  const int slices = (head_size + slice_cols - 1) / slice_cols;
  const auto heads = static_cast<int>(result.cols / head_size);
  const auto block = static_cast<int>(blockIdx.x);
  const auto [first, end] = tiles.in_slot<tile_size>(block / slices / heads);
  return {{first, within_tile(end - first), block / slices % heads}, block % slices * slice_cols};
}

__device__ inline int key_head_of(const kernel::AttentionPattern& pattern, int head) {
  return static_cast<int>((head + pattern.group_offset) / pattern.group_size);
}

// How a dot product becomes a score. The host works it out, so it takes no registers.
struct Scoring {
  explicit Scoring(const kernel::AttentionPattern& pattern)
      : scale(pattern.score_scale()), cap(pattern.cap), inverse_cap(cap > 0 ? 1 / cap : 0) {}

  __device__ float score_of(float dot) const {
    const float score = dot * scale;
    return cap == 0 ? score : cap * tanhf(score * inverse_cap);
  }

  // The derivative of a score by its dot product.
  __device__ float slope_at(float score) const {
    const float bent = score * inverse_cap;
    return scale * (1 - bent * bent);
  }

  float scale;
  float cap;
  float inverse_cap;  // Zero without a cap.
};

__device__ inline Tokens document_of(const View& offsets, int token) {
  int low = 0;
  int high = static_cast<int>(offsets.rows) - 1;
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    if (*at<int32_t>(offsets, middle) <= token) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return {*at<int32_t>(offsets, low), *at<int32_t>(offsets, high)};
}

// The part of a token's document that the window reaches, to either side.
__device__ inline Tokens within_window(const kernel::AttentionPattern& pattern, int token) {
  const int64_t window = pattern.window;
  Tokens near = document_of(pattern.offsets, token);
  if (window > 0 && window <= token - near.begin) near.begin = token + 1 - static_cast<int>(window);
  if (window > 0 && window < near.end - token) near.end = token + static_cast<int>(window);
  return near;
}

// Both ends of these two grow with the token.
__device__ inline Tokens keys_seen_by(const kernel::Attention& call, int query) {
  Tokens keys = within_window(call.pattern, query);
  if (call.pattern.causal) keys.end = query + 1;
  return keys;
}

__device__ inline Tokens queries_seeing(const kernel::Attention& call, int key) {
  Tokens queries = within_window(call.pattern, key);
  if (call.pattern.causal) queries.begin = key;
  return queries;
}

// The first token of the document that holds this one.
__device__ inline int document_start(const kernel::Attention& call, int token) {
  return document_of(call.pattern.offsets, token).begin;
}

// One query's random bits, indexed by the position in its document. Past the tile's end, any will do.
__device__ inline kernel::RandomBits bits_of(const kernel::AttentionPattern& pattern, const HeadTile& queries,
                                             int index) {
  const int32_t key = index < queries.count ? *at<int32_t>(pattern.noise.keys, queries.first + index) : 0;
  return kernel::random_bits(key, pattern.noise.site, pattern.first_head + queries.head);
}

// Dropout's factors for a patch whose rows are queries. The kernels that do not drop are built without them.
template <bool Drops>
struct QueryNoise {
  __device__ __forceinline__ QueryNoise(const kernel::Attention& call, const HeadTile& queries)
      : dropout(Drops ? call.pattern.noise.rate : 0) {
    if constexpr (Drops) {
      TROUPE_UNROLL
      for (int i = 0; i < patch_size; ++i) {
        const int index = patch_row() + i;
        rows[i] = bits_of(call.pattern, queries, index).from(-document_start(call, queries.first + index));
      }
    }
  }

  __device__ float factor(int row, int key) const {
    return Drops && dropout.drops(rows[row][key]) ? 0 : dropout.boost;
  }

  kernel::Dropout dropout;
  kernel::RandomBits rows[patch_size];  // Indexed by key.
};

// Whom the rows of a thread's patch meet, and whom any row of the block's tile does.
struct Partners {
  Tokens of_row[patch_size];
  Tokens all;
};

template <class PartnersOf>
__device__ __forceinline__ Partners find_partners(const HeadTile& tile, PartnersOf partners_of) {
  Partners partners;
  TROUPE_UNROLL
  for (int i = 0; i < patch_size; ++i)
    partners.of_row[i] = patch_row() + i < tile.count ? partners_of(tile.first + patch_row() + i) : Tokens{};
  partners.all = {partners_of(tile.first).begin, partners_of(tile.first + tile.count - 1).end};
  return partners;
}

// The dot product of each of one tile's tokens with each of another's. The patch's columns are spread.
__device__ __forceinline__ Patch dot_products(const View& own, const HeadTile& own_tile, const View& other,
                                              const HeadTile& other_tile, int head_size) {
  Patch dots{};
  for (int col = 0; col < head_size; col += tile_size) {
    const Patch left = load_patch(own, own_tile.window(head_size, col));
    const Patch right = load_patch(other, other_tile.window(head_size, col));
    stage([&] {
      place(left, left_tile());
      place(right, right_tile());
    });
    add_transposed_product(dots, within_tile(head_size - col));
  }
  return dots;
}

// slice += weights · the other tile's tokens. The weights are laid out as dot_products gives them.
template <int SliceTiles>
__device__ __forceinline__ void add_weighted(Slice<SliceTiles>& slice, const Patch& weights,
                                             const View& other, const HeadTile& other_tile, int head_size,
                                             int first_col) {
  TROUPE_UNROLL
  for (int part = 0; part < SliceTiles; ++part) {
    const Window window = other_tile.window(head_size, first_col + part * tile_size);
    if (window.cols <= 0) break;
    const Patch right = load_patch(other, window);
    stage([&] {
      if (part == 0) place_spread(weights, left_tile());
      place(right, right_tile());
    });
    add_product(slice.patches[part], window.rows, window.cols);
  }
}

template <int SliceTiles>
__device__ __forceinline__ void scale_row(Slice<SliceTiles>& slice, int row, float factor) {
  for (Patch& patch : slice.patches)
    for (int j = 0; j < patch_size; ++j) patch[row][j] *= factor;
}

template <int SliceTiles>
__device__ __forceinline__ void store_slice(const Slice<SliceTiles>& slice, const View& result,
                                            const Assignment& own, int head_size) {
  TROUPE_UNROLL
  for (int part = 0; part < SliceTiles; ++part)
    store_patch(slice.patches[part], result, own.tile.window(head_size, own.first_col + part * tile_size));
}

}  // namespace troupe::cuda
