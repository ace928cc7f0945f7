// The key/value cache, and attention over it. A page holds its heads one after another. A head's keys are
// [chunks, tokens, a chunk's columns], so that neighbouring threads read neighbouring tokens, and its values
// are [tokens, head_size].
//
// A block takes one split of a sequence for up to eight query heads of a group, and reads its pages once. A
// second kernel merges the splits in order.
#include "kernels/cuda/attention_sinks.cuh"
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/exponential.cuh"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/reductions.cuh"

namespace troupe::cuda {
namespace paged {
namespace {

constexpr int page_size = kernel::cache_page_size;
constexpr int chunk_size = 8;  // The columns that a thread loads at once. A head's last chunk may have fewer.
constexpr int tile_size = 128;  // The tokens that a block scores at once, one for each thread.
constexpr int quad = 4;         // Heads are worked on in fours, so a small group costs half.
constexpr int block_heads = 2 * quad;
constexpr int most_splits = 16;
constexpr int least_split = 2 * tile_size;

// Where one head of a page starts.
__device__ int64_t head_start(const View& cache, int page, int key_head, int head_size) {
  return (page * cache.cols + key_head * head_size) * page_size;
}

// Where a token's chunk lies among a head's keys.
__device__ int key_offset(int token, int col, int head_size) {
  return col * page_size + token * std::min(head_size - col, int{chunk_size});
}

template <class Bits>
__global__ void fill_places(kernel::FillCache call) {
  const auto size = static_cast<int>(call.head_size);
  const int padded = (size + chunk_size - 1) / chunk_size * chunk_size;
  for_each_pack<chunk_size>(
      call.key.rows, call.key.cols / size * padded, [&](int64_t token, int64_t padded_col, int64_t) {
        const int head = static_cast<int>(padded_col) / padded;
        const int col = static_cast<int>(padded_col) % padded;
        const int left = size - col;
        const int place = *at<int32_t>(call.places, token);
        const int64_t start = head_start(call.cache.keys, place / page_size, head, size);
        const auto key = fetch<chunk_size>(at<Bits>(call.key, token, head * size + col), left);
        const auto value = fetch<chunk_size>(at<Bits>(call.value, token, head * size + col), left);
        put(key, call.cache.keys.as<Bits>() + start + key_offset(place % page_size, col, size), left);
        put(value, call.cache.values.as<Bits>() + start + place % page_size * size + col, left);
      });
}

// The places that a sequence's query sees, and their splits. These follow from its own span alone.
struct Splits {
  __device__ Splits(const kernel::CachedAttention& call, int64_t sequence) {
    const int32_t* span = at<int32_t>(call.spans, sequence);
    const int64_t window = call.pattern.window;
    end = span[1];
    first = window > 0 && window < end - span[0] ? end - static_cast<int>(window) : span[0];
    start = first / page_size * page_size;
    constexpr int round = most_splits * tile_size;
    length = std::max((end - start + round - 1) / round * tile_size, int{least_split});
  }

  __device__ int count() const { return (end - start + length - 1) / length; }

  int first;
  int end;
  int start;  // Of the first split: the start of a page.
  int length;
};

// What the host works out for a launch.
struct Setup {
  // A split's result for one head: its weighted values, then its largest score and the sum of its weights.
  __device__ float* partial(int64_t sequence, int head, int split) const {
    return partials + ((sequence * heads + head) * splits + split) * (head_size + 2);
  }

  int head_size;
  int chunks;  // Of a head.
  int heads;
  int key_heads;
  int group_blocks;
  int splits;  // The most that a sequence of this call has.
  float scale;
  float* partials;
};

struct alignas(16) Quad {
  float of[quad];
};

// A block's shared memory. After it come first the queries, and in the end each thread's
// sums, as [heads, threads, chunk_size].
struct Tile {
  Quad weights[tile_size][2];
  float rescales[block_heads];
  int64_t page_starts[tile_size / page_size];
};

// So many loads of a thread are under way at once.
template <class T>
constexpr int depth = 8 / sizeof(T);

// One token's dot products with the queries.
template <class T>
__device__ __forceinline__ void score_token(const T* keys, int token, const Quad* queries, int quads,
                                            int size, Quad (&dots)[2]) {
  TROUPE_KEEP_LOOP
  for (int first = 0; first < size; first += depth<T> * chunk_size) {
    Pack<T, chunk_size> packs[depth<T>];
    TROUPE_UNROLL
    for (int i = 0; i < depth<T>; ++i) {
      const int col = first + i * chunk_size;
      packs[i] = fetch<chunk_size>(keys + (col < size ? key_offset(token, col, size) : 0), size - col);
    }
    TROUPE_UNROLL
    for (int i = 0; i < depth<T>; ++i) {
      const int col = first + i * chunk_size;
      if (col >= size) break;
      const auto key = widen(packs[i]);
      TROUPE_UNROLL
      for (int q = 0; q < 2; ++q) {
        if (q >= quads) continue;
        TROUPE_UNROLL
        for (int j = 0; j < chunk_size; ++j) {
          const Quad query = queries[col * quads + q * chunk_size + j];
          TROUPE_UNROLL
          for (int h = 0; h < quad; ++h) dots[q].of[h] = fmaf(query.of[h], key[j], dots[q].of[h]);
        }
      }
    }
  }
}

// One head's softmax so far. A team of neighbouring threads keeps it.
struct Softmax {
  static constexpr int team = tile_size / block_heads;

  // Turns the dot products of the tile's `seen` tokens into weights, and notes how the sums so far shrink.
  __device__ __forceinline__ void add(Tile& tile, int first_seen, int end_seen, float cap) {
    const int head = static_cast<int>(threadIdx.x) / team;
    const int member = static_cast<int>(threadIdx.x) % team;
    const float before = largest;
    TROUPE_KEEP_LOOP
    for (int token = member; token < tile_size; token += team) {
      float& score = tile.weights[token][head / quad].of[head % quad];
      if (cap > 0) score = cap * tanhf(score / cap);
      if (token < first_seen || token >= end_seen) score = -INFINITY;
      largest = fmaxf(largest, score);
    }
    largest = reduce_in_warp(largest, team, Largest{});
    float added = 0;
    for (int token = member; token < tile_size; token += team) {
      float& weight = tile.weights[token][head / quad].of[head % quad];
      weight = exponential(weight - largest);
      added += weight;
    }
    const float rescale = exponential(before - largest);
    sum = fmaf(sum, rescale, reduce_in_warp(added, team, Sum{}));
    if (member == 0) tile.rescales[head] = rescale;
  }

  float largest = lowest_score;
  float sum = 0;
};

// Adds one chunk of the values of the tokens from `first` to `end`, in steps of `step`.
template <class T>
__device__ __forceinline__ void add_values(const T* chunk, int left, int size, const Tile& tile, int first,
                                           int end, int step, int quads,
                                           Floats<chunk_size> (&sums)[block_heads]) {
  TROUPE_UNROLL
  for (int h = 0; h < block_heads; ++h) {
    TROUPE_UNROLL
    for (int j = 0; j < chunk_size; ++j) sums[h][j] *= tile.rescales[h];
  }
  TROUPE_KEEP_LOOP
  for (; first < end; first += depth<T> * step) {
    Pack<T, chunk_size> packs[depth<T>];
    TROUPE_UNROLL
    for (int i = 0; i < depth<T>; ++i) {
      const int token = std::min(first + i * step, end - 1);
      packs[i] =
          fetch<chunk_size>(chunk + tile.page_starts[token / page_size] + token % page_size * size, left);
    }
    TROUPE_UNROLL
    for (int i = 0; i < depth<T>; ++i) {
      const int token = first + i * step;
      if (token >= end) break;
      const auto value = widen(packs[i]);
      TROUPE_UNROLL
      for (int q = 0; q < 2; ++q) {
        if (q >= quads) continue;
        const Quad weights = tile.weights[token][q];
        TROUPE_UNROLL
        for (int h = 0; h < quad; ++h) {
          TROUPE_UNROLL
          for (int j = 0; j < chunk_size; ++j)
            sums[q * quad + h][j] = fmaf(weights.of[h], value[j], sums[q * quad + h][j]);
        }
      }
    }
  }
}

// A block's share of the call. The blocks of one group are neighbours, so they meet in the L2 cache.
struct Share {
  __device__ Share(const kernel::AttentionPattern& pattern, const Setup& setup) {
    unsigned index = blockIdx.x;
    const auto next = [&](unsigned count) {
      const unsigned digit = index % count;
      index /= count;
      return static_cast<int>(digit);
    };
    const int part = next(setup.group_blocks);
    key_head = next(setup.key_heads);
    split = next(setup.splits);
    sequence = static_cast<int>(index);
    const auto group_start = static_cast<int>(key_head * pattern.group_size - pattern.group_offset);
    const int group_end = std::min(group_start + static_cast<int>(pattern.group_size), setup.heads);
    first_head = std::max(group_start, 0) + part * block_heads;
    heads = std::min(group_end - first_head, int{block_heads});
  }

  __device__ int quads() const { return (heads + quad - 1) / quad; }

  int sequence;
  int split;
  int key_head;
  int first_head;
  int heads;  // Not positive if a partial group leaves the block none.
};

// Scales the queries, and lays them out as [chunks, quads, chunk_size], padded with zeros.
template <class T>
__device__ __forceinline__ void stage_queries(const View& query, const Setup& setup, const Share& share,
                                              Quad* queries) {
  TROUPE_KEEP_LOOP
  for (int i = static_cast<int>(threadIdx.x); i < share.quads() * quad * setup.chunks; i += tile_size) {
    const int head = i / setup.chunks;
    const int col = i % setup.chunks * chunk_size;
    const T* from = at<T>(query, share.sequence, (share.first_head + head % share.heads) * setup.head_size);
    const auto values = load<chunk_size>(from + col, setup.head_size - col);
    TROUPE_UNROLL
    for (int j = 0; j < chunk_size; ++j)
      queries[col * share.quads() + head / quad * chunk_size + j].of[head % quad] = values[j] * setup.scale;
  }
}

// Adds up the sums of the threads that had the same chunk.
__device__ __forceinline__ void store_partials(const Floats<chunk_size> (&sums)[block_heads],
                                               const Softmax& softmax, const Setup& setup, const Share& share,
                                               Quad* memory) {
  const auto thread = static_cast<int>(threadIdx.x);
  TROUPE_UNROLL
  for (int i = 0; i < 2 * block_heads; ++i) {
    const float* part = sums[i / 2].values + i % 2 * quad;
    if (i / 2 < share.heads)
      memory[(i / 2 * tile_size + thread) * 2 + i % 2] = {{part[0], part[1], part[2], part[3]}};
  }
  __syncthreads();
  const int size = setup.head_size;
  TROUPE_KEEP_LOOP
  for (int i = thread; i < share.heads * size; i += tile_size) {
    const float* parts =
        reinterpret_cast<const float*>(memory) + i / size * tile_size * chunk_size + i % size;
    float total = 0;
    for (int part = 0; part < tile_size / setup.chunks; ++part)
      total += parts[part * setup.chunks * chunk_size];
    setup.partial(share.sequence, share.first_head + i / size, share.split)[i % size] = total;
  }
  if (thread % Softmax::team != 0 || thread / Softmax::team >= share.heads) return;
  float* statistics = setup.partial(share.sequence, share.first_head + thread / Softmax::team, share.split);
  statistics[size] = softmax.largest;
  statistics[size + 1] = softmax.sum;
}

// A thread scores one token of each tile. Then it adds up one chunk of the values of several.
template <class T>
__global__ void __launch_bounds__(tile_size, 3)
    attend_to_split(const TROUPE_IN_PLACE kernel::CachedAttention call, const TROUPE_IN_PLACE Setup setup) {
  const Share share(call.pattern, setup);
  const Splits splits(call, share.sequence);
  if (share.heads <= 0 || share.split >= splits.count()) return;
  Tile& tile = *shared_memory<Tile>();
  Quad* const queries = reinterpret_cast<Quad*>(&tile + 1);
  stage_queries<T>(call.query, setup, share, queries);

  const auto thread = static_cast<int>(threadIdx.x);
  const int size = setup.head_size;
  const int col = thread % setup.chunks * chunk_size;
  const int teams = tile_size / setup.chunks;
  const int begin = splits.start + share.split * splits.length;
  const int end = std::min(begin + splits.length, splits.end);
  Softmax softmax;
  Floats<chunk_size> sums[block_heads] = {};
  __syncthreads();
  for (int start = begin; start < end; start += tile_size) {
    const int first_seen = std::max(splits.first - start, 0);
    const int end_seen = std::min(end - start, int{tile_size});
    Quad dots[2] = {};
    if (thread < end_seen) {
      const int page = *at<int32_t>(call.pages, share.sequence, (start + thread) / page_size);
      const int64_t page_start = head_start(call.cache.keys, page, share.key_head, size);
      if (thread % page_size == 0) tile.page_starts[thread / page_size] = page_start;
      score_token(call.cache.keys.as<T>() + page_start, thread % page_size, queries, share.quads(), size,
                  dots);
    }
    tile.weights[thread][0] = dots[0];
    tile.weights[thread][1] = dots[1];
    __syncthreads();
    softmax.add(tile, first_seen, end_seen, call.pattern.cap);
    __syncthreads();
    if (thread / setup.chunks < teams) {
      add_values(call.cache.values.as<T>() + col, size - col, size, tile, first_seen + thread / setup.chunks,
                 end_seen, teams, share.quads(), sums);
    }
    __syncthreads();
  }
  store_partials(sums, softmax, setup, share, queries);
}

// A thread has four columns of one head.
__global__ void merge_splits(const TROUPE_IN_PLACE kernel::CachedAttention call, Setup setup) {
  const int size = setup.head_size;
  for_each_pack<quad>(call.query.rows * setup.heads, size, [&](int64_t row, int64_t col, int64_t left) {
    const int64_t sequence = row / setup.heads;
    const auto head = static_cast<int>(row % setup.heads);
    const int count = std::min(Splits(call, sequence).count(), setup.splits);
    const float sink = sink_of(call.sinks, head);
    float largest = fmaxf(sink, lowest_score);
    for (int split = 0; split < count; ++split)
      largest = fmaxf(largest, setup.partial(sequence, head, split)[size]);
    float sum = exponential(sink - largest);
    Floats<quad> output{};
    TROUPE_KEEP_LOOP
    for (int split = 0; split < count; ++split) {
      const float* partial = setup.partial(sequence, head, split);
      const float factor = exponential(partial[size] - largest);
      sum = fmaf(partial[size + 1], factor, sum);
      const auto values = load<quad>(partial + col, left);
      for (int i = 0; i < quad; ++i) output[i] = fmaf(values[i], factor, output[i]);
    }
    const float inverse = 1 / sum;
    for (int i = 0; i < quad; ++i) output[i] *= inverse;
    store(output, call.output, sequence, head * size + col, left);
  });
}

int splits_of_longest(const kernel::CachedAttention& call) {
  int64_t places = call.pages.cols * page_size;
  for (const int64_t bound : {call.pattern.longest, call.pattern.window})
    if (bound > 0 && bound < places) places = std::min(places, bound + page_size - 1);
  return static_cast<int>(std::min<int64_t>(ceil_div(places, least_split), most_splits));
}

}  // namespace
}  // namespace paged

void run(const Queue& queue, const kernel::FillCache& call) {
  const int64_t cols = call.key.cols / call.head_size * round_up(call.head_size, paged::chunk_size);
  launch(queue, call.key.dtype == DType::f32 ? paged::fill_places<uint32_t> : paged::fill_places<uint16_t>,
         pack_grid(call.key.rows, cols, paged::chunk_size), call);
}

void run(const Queue& queue, Scratch& scratch, const kernel::CachedAttention& call) {
  const int64_t size = call.pattern.head_size;
  const int64_t heads = call.query.cols / size;
  const int64_t group = std::min(call.pattern.group_size, heads);
  const int splits = paged::splits_of_longest(call);
  const paged::Setup setup{.head_size = static_cast<int>(size),
                           .chunks = static_cast<int>(ceil_div(size, paged::chunk_size)),
                           .heads = static_cast<int>(heads),
                           .key_heads = static_cast<int>(call.cache.keys.cols / size),
                           .group_blocks = static_cast<int>(ceil_div(group, paged::block_heads)),
                           .splits = splits,
                           .scale = call.pattern.score_scale(),
                           .partials = scratch.take<float>(call.query.rows * heads * splits * (size + 2))};
  const size_t rows = group > paged::quad ? paged::block_heads : paged::quad;
  const Grid grid{call.query.rows * splits * setup.key_heads * setup.group_blocks, paged::tile_size,
                  sizeof(paged::Tile) + rows * paged::tile_size * paged::chunk_size * sizeof(float)};
  with_float_type(call.query.dtype,
                  [&]<class T>(T) { launch(queue, paged::attend_to_split<T>, grid, call, setup); });
  launch(queue, paged::merge_splits, pack_grid(call.query.rows * heads, size, paged::quad), call, setup);
}

}  // namespace troupe::cuda
