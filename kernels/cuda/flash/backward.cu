// Flash attention's backward pass: one launch for the queries' gradient, then one for the keys' and values'.
// Both work out the softmax again, so that each element of a gradient has a single owner.
#include "kernels/cuda/attention_sinks.hpp"
#include "kernels/cuda/flash/flash_attention.hpp"
#include "kernels/cuda/flash/walk.cuh"
#include "kernels/operands.hpp"

namespace troupe::cuda::flash {
namespace {

// output · output_gradient for one of the thread's rows: the mean of its weights' gradients under the
// softmax.
template <class T, class Tiling>
__device__ __forceinline__ float mean_gradient(const kernel::AttentionBackward& call,
                                               const QueryBlock<Tiling, 2>& block, int row) {
  const int query = block.query_in(row);
  const int head_size = block.setup.head_size;
  float sum = 0;
  TROUPE_KEEP_LOOP
  for (int col = lane() % 4 * chunk_size; query < block.queries.end && col < head_size;
       col += 4 * chunk_size) {
    const int first = block.head * head_size + col;
    const auto output = load<chunk_size>(at<T>(call.forward.output, query, first), head_size - col);
    const auto incoming = load<chunk_size>(at<T>(call.output_gradient, query, first), head_size - col);
    TROUPE_UNROLL
    for (int i = 0; i < chunk_size; ++i) sum += output[i] * incoming[i];
  }
  return reduce_in_warp(sum, 4, Sum{});
}

// Also leaves the mean gradients in the call's scratch.
template <class T, bool Extras, class Tiling>
__global__ void __launch_bounds__(Tiling::threads, 1)
    flash_query_gradient(const TROUPE_IN_PLACE kernel::AttentionBackward call,
                         const TROUPE_IN_PLACE Setup setup) {
  constexpr int rows = Tiling::thread_rows;
  constexpr uint32_t incoming_tile = Tiling::own_bytes;
  using Block = QueryBlock<Tiling, 2>;
  const Block block(call.forward, setup);
  if (block.queries.empty()) return;
  start_loading<Tiling, Tiling::own_rows>(0, block.rows_of(call.forward.query), setup.aligned);
  start_loading<Tiling, Tiling::own_rows>(incoming_tile, block.rows_of(call.output_gradient), setup.aligned);
  const Partners<Tiling> keys(setup.band, Owner::queries, block.queries);
  kernel::RandomBits bits[rows];
  float log_sums[rows];
  float means[rows];
  TROUPE_UNROLL
  for (int row = 0; row < rows; ++row) {
    const int query = block.query_in(row);
    const bool real = query < block.queries.end;
    bits[row] = Extras ? block.bits_of(row, keys) : kernel::RandomBits{};
    log_sums[row] = real ? *at<float>(call.forward.log_sum, query, block.head) * log2_e : 0;
    means[row] = mean_gradient<T>(call, block, row);
    if (real && Block::first_col() == 0 && lane() % 4 == 0)
      *at<float>(call.scratch, query, block.head) = means[row];
  }

  Sums<Tiling::warp_rows, Block::cols> gradient{};
  block.for_each_step(keys, [&](int first, uint32_t key_tile, uint32_t value_tile) {
    auto dots = dot_products<T, Tiling>(0, key_tile);
    auto slopes = dot_products<T, Tiling>(incoming_tile, value_tile);
    if constexpr (Extras) setup.apply_cap(dots);
    if (Extras && setup.drops()) {
      slopes.for_each([&](int row, int col, float& slope) {
        slope = setup.dropout.drops(bits[row][first + col]) ? 0 : slope * setup.dropout.boost;
      });
    }
    slopes.for_each_with(dots, [&](int row, int, float& slope, float dot) {
      slope = ptx::ex2(setup.score(dot) - log_sums[row]) * (slope - means[row]);
      if constexpr (Extras) slope *= setup.slope_of_cap(dot);
    });
    keys.mask(slopes, first, 0);
    add_weighted<T, Tiling>(gradient, slopes, key_tile, Block::first_col());
  });
  gradient.for_each([&](int, int, float& sum) { sum *= setup.scale; });
  store_sums<T, Tiling>(gradient, 0, block.rows_of(call.query_gradient), Block::first_col());
}

// With few key/value heads, a block for each tile of keys would leave most of the GPU idle. Several then
// share a group's query heads, and their sums are added up afterwards. That depends on the batch, so
// batch-invariant kernels have one part.
struct GroupSplit {
  static constexpr int64_t enough_blocks = 512;

  int parts = 1;
  int heads_in_part = 0;
  View sums;  // [parts · keys, the keys' gradient | the values'] f32, if there are several parts.
};

// A block that owns keys, and walks over the queries of some heads. Two gradients of a wide head would
// not fit its registers, so it has `cols` of their columns.
template <bool Extras, class Tiling>
struct KeyBlock {
  static constexpr int cols = std::min(Tiling::head_size, 128);
  static constexpr int slices = Tiling::head_size / cols;

  // A stage has the queries' tile, their output gradients' tile, and this.
  struct QueryNumbers {
    float log_sums[Tiling::step_rows];
    float means[Tiling::step_rows];
    kernel::RandomBits bits[Tiling::step_rows];  // With dropout. Indexed by the key's place in its document.
  };
  static constexpr uint32_t stage_bytes =
      round_up(2 * Tiling::step_bytes + (Extras ? sizeof(QueryNumbers) : offsetof(QueryNumbers, bits)), 128);
  __device__ static uint32_t tile_of(int stage) { return 2 * Tiling::own_bytes + stage * stage_bytes; }
  __device__ static uint32_t numbers_of(int stage) { return tile_of(stage) + 2 * Tiling::step_bytes; }
  __device__ static QueryNumbers& numbers_in(int stage) {
    return *reinterpret_cast<QueryNumbers*>(shared_memory<char>() + numbers_of(stage));
  }

  __device__ KeyBlock(const Setup& setup, const GroupSplit& split, int key_heads) {
    const auto block = static_cast<int>(blockIdx.x);
    first_col = block % slices * cols;
    part = block / slices % split.parts;
    head = block / slices / split.parts % key_heads;
    keys = setup.tokens_in<Tiling>(block / slices / split.parts / key_heads);
    const int group = head * setup.group_size - setup.group_offset;
    const int part_end = std::min((part + 1) * split.heads_in_part, setup.group_size);
    query_heads = {std::max(group + part * split.heads_in_part, 0), std::min(group + part_end, setup.heads)};
  }

  __device__ int key_in(int row) const {
    return keys.begin + Tiling::first_warp_row() + 8 * row + lane() / 4;
  }

  int first_col;
  int part;
  int head;
  Interval keys;  // As Setup::tokens_in.
  Interval query_heads;
};

template <bool Extras, class Tiling>
__device__ __forceinline__ void start_loading_queries(const kernel::AttentionBackward& call,
                                                      const Setup& setup, int head, Interval queries,
                                                      int stage) {
  using Block = KeyBlock<Extras, Tiling>;
  const auto start = [&](const View& view, uint32_t tile) {
    start_loading<Tiling, Tiling::step_rows>(tile, {view, head, setup.head_size, queries.begin, queries.end},
                                             setup.aligned);
  };
  start(call.forward.query, Block::tile_of(stage));
  start(call.output_gradient, Block::tile_of(stage) + Tiling::step_bytes);

  const auto index = static_cast<int>(threadIdx.x);
  if (index >= Tiling::step_rows) return;
  const int query = std::min(queries.begin + index, queries.end - 1);
  const uint32_t place = Block::numbers_of(stage) + index * sizeof(float);
  ptx::start_copy<float>(place + offsetof(typename Block::QueryNumbers, log_sums),
                         at<float>(call.forward.log_sum, query, head), true);
  ptx::start_copy<float>(place + offsetof(typename Block::QueryNumbers, means),
                         at<float>(call.scratch, query, head), true);
  if (!Extras || !setup.drops()) return;
  const kernel::AttentionPattern& pattern = call.forward.pattern;
  Block::numbers_in(stage).bits[index] = kernel::random_bits(*at<int32_t>(pattern.noise.keys, query),
                                                             pattern.noise.site, pattern.first_head + head);
}

template <class Gradient, class Block>
__device__ __forceinline__ void store_part(Gradient& gradient, const Block& block, int head_size,
                                           const View& sums, int64_t first_col) {
  float* const corner = at<float>(sums, int64_t{block.part} * block.keys.end + block.key_in(0),
                                  first_col + block.head * head_size + block.first_col);
  gradient.for_each([&](int row, int col, float sum) {
    if (block.key_in(row) < block.keys.end && block.first_col + col < head_size)
      corner[8 * row * sums.stride + col] = sum;
  });
}

// Here the rows of a warp's sums are keys, and the columns are queries.
template <class T, bool Extras, class Tiling>
__global__ void __launch_bounds__(Tiling::threads, 1)
    flash_key_gradients(const TROUPE_IN_PLACE kernel::AttentionBackward call,
                        const TROUPE_IN_PLACE Setup setup, const TROUPE_IN_PLACE GroupSplit split) {
  using Block = KeyBlock<Extras, Tiling>;
  constexpr uint32_t value_tile = Tiling::own_bytes;
  const Block block(setup, split, static_cast<int>(call.forward.key.cols) / setup.head_size);
  if (block.keys.empty()) return;
  const auto rows_of = [&](const View& view) {
    return HeadRows{view, block.head, setup.head_size, block.keys.begin, block.keys.end};
  };
  start_loading<Tiling, Tiling::own_rows>(0, rows_of(call.forward.key), setup.aligned);
  start_loading<Tiling, Tiling::own_rows>(value_tile, rows_of(call.forward.value), setup.aligned);
  const Partners<Tiling> queries(setup.band, Owner::keys, block.keys);
  const int steps_in_head = queries.steps();

  Sums<Tiling::warp_rows, Block::cols> key_gradient{};
  Sums<Tiling::warp_rows, Block::cols> value_gradient{};
  const auto load = [&](int step, int stage) {
    start_loading_queries<Extras, Tiling>(call, setup, block.query_heads.begin + step / steps_in_head,
                                          {queries.first_of(step % steps_in_head), queries.of_block.end},
                                          stage);
  };
  const auto use = [&](int step, int stage) {
    const int first = queries.first_of(step % steps_in_head);
    if (!queries.concerns_warp(first)) return;
    const uint32_t query_tile = Block::tile_of(stage);
    const uint32_t incoming_tile = query_tile + Tiling::step_bytes;
    const typename Block::QueryNumbers& numbers = Block::numbers_in(stage);
    auto weights = dot_products<T, Tiling>(0, query_tile);
    auto slopes = dot_products<T, Tiling>(value_tile, incoming_tile);
    // A dot product becomes its weight, and that weight's gradient the dot product's, but for the scale.
    const auto differentiate_pair = [&](int col, float& slope, float& pair) {
      const float dot = pair;
      pair = ptx::ex2(setup.score(dot) - numbers.log_sums[col] * log2_e);
      slope = pair * (slope - numbers.means[col]);
      if constexpr (Extras) slope *= setup.slope_of_cap(dot);
    };
    if constexpr (Extras) setup.apply_cap(weights);
    if (Extras && setup.drops()) {
      slopes.for_each_with(weights, [&](int row, int col, float& slope, float& weight) {
        const bool dropped =
            setup.dropout.drops(numbers.bits[col][block.key_in(row) - queries.document_starts[row]]);
        slope = dropped ? 0 : slope * setup.dropout.boost;
        differentiate_pair(col, slope, weight);
        weight = dropped ? 0 : weight;
      });
    } else {
      slopes.for_each_with(weights, [&](int, int col, float& slope, float& weight) {
        differentiate_pair(col, slope, weight);
      });
    }
    queries.mask(weights, first, 0);
    queries.mask(slopes, first, 0);
    add_weighted<T, Tiling>(value_gradient, weights, incoming_tile, block.first_col);
    add_weighted<T, Tiling>(key_gradient, slopes, query_tile, block.first_col);
  };
  walk(steps_in_head * std::max(block.query_heads.end - block.query_heads.begin, 0), setup.stages, load, use);

  key_gradient.for_each([&](int, int, float& sum) { sum *= setup.scale; });
  value_gradient.for_each([&](int, int, float& sum) { sum *= setup.dropout.boost; });
  if (split.parts > 1) {
    store_part(key_gradient, block, setup.head_size, split.sums, 0);
    store_part(value_gradient, block, setup.head_size, split.sums, call.key_gradient.cols);
  } else {
    store_sums<T, Tiling>(key_gradient, 0, rows_of(call.key_gradient), block.first_col);
    store_sums<T, Tiling>(value_gradient, value_tile, rows_of(call.value_gradient), block.first_col);
  }
}

template <class T>
__global__ void add_group_parts(GroupSplit split, View key_gradient, View value_gradient) {
  for_each_pack<chunk_size>(
      key_gradient.rows, key_gradient.cols, [&](int64_t key, int64_t col, int64_t left) {
        const auto add_up = [&](const View& gradient, int64_t first_col) {
          Floats<chunk_size> sum{};
          for (int part = 0; part < split.parts; ++part) {
            const auto terms =
                load<chunk_size>(at<float>(split.sums, part * gradient.rows + key, first_col + col), left);
            TROUPE_UNROLL
            for (int i = 0; i < chunk_size; ++i) sum[i] += terms[i];
          }
          store(sum, at<T>(gradient, key, col), left);
        };
        add_up(key_gradient, 0);
        add_up(value_gradient, key_gradient.cols);
      });
}

template <class T, bool Extras, class Tiling>
void differentiate_keys(const Queue& queue, const GpuTraits& gpu, Scratch& scratch,
                        const kernel::AttentionBackward& call, Setup setup) {
  using Block = KeyBlock<Extras, Tiling>;
  const View& keys = call.key_gradient;
  const int64_t blocks = setup.tiles.slots(Tiling::own_rows) * (keys.cols / setup.head_size) * Block::slices;
  GroupSplit split;
  const int64_t wanted = queue.batch_invariant ? 1 : ceil_div(GroupSplit::enough_blocks, blocks);
  split.heads_in_part = static_cast<int>(ceil_div(setup.group_size, wanted));
  split.parts = static_cast<int>(ceil_div(setup.group_size, split.heads_in_part));
  if (setup.group_size > 1 && !queue.batch_invariant) {
    // A smaller call may have more parts, but never twice enough_blocks.
    const int64_t most = std::min(setup.group_size * 2 * keys.size(),
                                  2 * GroupSplit::enough_blocks * Tiling::own_rows * 2 * Block::cols);
    split.sums = View::matrix(scratch.take<float>(most), DType::f32, split.parts * keys.rows, 2 * keys.cols);
  }
  const size_t shared_bytes = setup.choose_stages(2 * Tiling::own_bytes, Block::stage_bytes, gpu);
  launch(queue, flash_key_gradients<T, Extras, Tiling>, {blocks * split.parts, Tiling::threads, shared_bytes},
         call, setup, split);
  if (split.parts > 1 || queue.preparing)
    launch(queue, add_group_parts<T>, pack_grid(keys.rows, keys.cols, chunk_size), split, keys,
           call.value_gradient);
}

template <class T, bool Extras, class QueryTiling, class KeyTiling = QueryTiling>
void differentiate(const Queue& queue, const GpuTraits& gpu, Scratch& scratch,
                   const kernel::AttentionBackward& call) {
  Setup setup(queue, call.forward, kernel::has_aligned_rows(call));
  const Grid grid = QueryBlock<QueryTiling, 2>::grid(setup, gpu);
  launch(queue, flash_query_gradient<T, Extras, QueryTiling>, grid, call, setup);
  differentiate_keys<T, Extras, KeyTiling>(queue, gpu, scratch, call, setup);
}

}  // namespace

// Each tiling is the largest whose sums fit a thread's registers. Shared memory holds only two warps of the
// widest, which on SM75 is 256.
void run(const Queue& queue, const GpuTraits& gpu, Scratch& scratch, const kernel::AttentionBackward& call) {
  const int64_t head_size = call.forward.pattern.head_size;
  with_variant(call.forward, [&]<class T, bool Extras>() {
    if (head_size <= 64)
      return differentiate<T, Extras, Tiling<64, 32, 32>, Tiling<64, 16, 64>>(queue, gpu, scratch, call);
    if (head_size <= 128) return differentiate<T, Extras, Tiling<128, 16, 32>>(queue, gpu, scratch, call);
    if (gpu.capability < 80)
      return differentiate<__half, Extras, Tiling<256, 16, 16, 2>>(queue, gpu, scratch, call);
    if (head_size <= 256) return differentiate<T, Extras, Tiling<256, 16, 16>>(queue, gpu, scratch, call);
    differentiate<T, true, Tiling<512, 16, 16, 2>>(queue, gpu, scratch, call);
  });
  add_sink_gradient(queue, call);
}

}  // namespace troupe::cuda::flash
