// What the forward and backward kernels share: which tokens a block meets, and its walk over them.
#pragma once

#include <cmath>

#include "kernels/cuda/document_tiles.cuh"
#include "kernels/cuda/flash/band.cuh"
#include "kernels/cuda/flash/tiles.cuh"
#include "kernels/cuda/gpu_traits.hpp"
#include "kernels/cuda/reductions.cuh"
#include "kernels/random_bits.hpp"

namespace troupe::cuda::flash {

constexpr float log2_e = 1.4426950408889634F;

// What the host works out for a launch.
struct Setup {
  Setup(const Queue& queue, const kernel::Attention& call, bool rows_aligned)
      : band(call),
        tiles(queue, call.pattern.offsets, call.query.rows),
        head_size(static_cast<int>(call.pattern.head_size)),
        heads(static_cast<int>(call.query.cols / head_size)),
        group_size(static_cast<int>(call.pattern.group_size)),
        group_offset(static_cast<int>(call.pattern.group_offset)),
        scale(call.pattern.score_scale()),
        dot_cap(call.pattern.cap / scale),
        inverse_dot_cap(dot_cap > 0 ? 1 / dot_cap : 0),
        dropout(call.pattern.noise.rate),
        aligned(rows_aligned) {}

  // Takes a second stage if copies can run beside arithmetic, unless that leaves a multiprocessor with one
  // block where it could have two. Returns the block's shared bytes.
  size_t choose_stages(size_t own_bytes, size_t stage_bytes, const GpuTraits& gpu) {
    const auto blocks = [&](int count) {
      return std::min(gpu.blocks_with(own_bytes + count * stage_bytes), 2);
    };
    stages = gpu.capability >= 80 && blocks(2) == blocks(1) ? 2 : 1;
    return own_bytes + stages * stage_bytes;
  }

  // The one place where a dot product becomes a score. Scores are in base 2, like ptx::ex2.
  __device__ float score(float dot) const { return dot * (scale * log2_e); }

  // Bends dot products so that score() gives the capped scores. This form of tanh cannot overflow.
  template <int Rows, int Cols>
  __device__ __forceinline__ void apply_cap(Sums<Rows, Cols>& dots) const {
    if (dot_cap == 0) return;
    dots.for_each([&](int, int, float& dot) {
      const float power = ptx::ex2(fabsf(dot) * (-2 * log2_e * inverse_dot_cap));
      dot = copysignf(dot_cap * __fdividef(1 - power, 1 + power), dot);
    });
  }

  // The derivative of apply_cap, from its result.
  __device__ float slope_of_cap(float dot) const {
    const float bent = dot * inverse_dot_cap;
    return 1 - bent * bent;
  }

  __device__ bool drops() const { return dropout.threshold > 0; }

  // From the first token of a slot's tile to the end of its document or of the call.
  template <class Tiling>
  __device__ __forceinline__ Interval tokens_in(unsigned slot) const {
    const auto [begin, end] = tiles.in_slot<Tiling::own_rows>(static_cast<int>(slot));
    return {begin, end};
  }

  Band band;
  DocumentTiles tiles;
  int head_size;
  int heads;
  int group_size;
  int group_offset;
  float scale;
  float dot_cap;  // The cap in units of dot products. Without one, this and its inverse are zero.
  float inverse_dot_cap;
  kernel::Dropout dropout;
  bool aligned;
  int stages = 1;
};

enum class Owner { queries, keys };

// Whom a block's tokens meet. Rows past the last token count as that token.
template <class Tiling>
struct Partners {
  __device__ __forceinline__ Partners(const Band& band, Owner owner, Interval own) {
    DocumentCursor documents(band, own.begin);
    const auto token_at = [&](int row) { return std::min(own.begin + row, own.end - 1); };
    const auto of = [&](int row) {
      const int token = token_at(row);
      const Interval document = documents.move_to(token);
      return owner == Owner::queries ? band.keys_of(token, document) : band.queries_of(token, document);
    };
    of_block.begin = of(0).begin;
    const Interval first = of(Tiling::first_warp_row());
    TROUPE_UNROLL
    for (int i = 0; i < Tiling::thread_rows; ++i) {
      const int row = Tiling::first_warp_row() + 8 * i + lane() / 4;
      of_row[i] = of(row);
      document_starts[i] = documents.move_to(token_at(row)).begin;
    }
    const Interval last = of(Tiling::first_warp_row() + Tiling::warp_rows - 1);
    of_block.end = of(Tiling::own_rows - 1).end;
    of_any_in_warp =
        own.begin + Tiling::first_warp_row() < own.end ? Interval{first.begin, last.end} : Interval{};
    of_all_in_warp = {last.begin, first.end};
  }

  __device__ int steps() const {
    return (std::max(of_block.end - of_block.begin, 0) + Tiling::step_rows - 1) / Tiling::step_rows;
  }
  __device__ int first_of(int step) const { return of_block.begin + step * Tiling::step_rows; }

  // Whether the warp has work in the step whose tokens start at `first`.
  __device__ bool concerns_warp(int first) const {
    return first < of_any_in_warp.end && first + Tiling::step_rows > of_any_in_warp.begin;
  }

  // Gives the pairs that do not meet this value. Most steps of a long document have none.
  __device__ __forceinline__ void mask(Sums<Tiling::warp_rows, Tiling::step_rows>& pairs, int first,
                                       float value) const {
    if (first >= of_all_in_warp.begin && first + Tiling::step_rows <= of_all_in_warp.end) return;
    pairs.for_each(
        [&](int row, int col, float& pair) { pair = of_row[row].contains(first + col) ? pair : value; });
  }

  Interval of_block;
  Interval of_any_in_warp;
  Interval of_all_in_warp;
  Interval of_row[Tiling::thread_rows];
  int document_starts[Tiling::thread_rows];
};

// Calls load(step, stage) and then use(step, stage) for each step. With two stages, a step's copies run
// while the one before is used. Copies that were started earlier are done before the first use, and on
// return.
template <class Load, class Use>
__device__ __forceinline__ void walk(int steps, int stages, Load load, Use use) {
  const auto await_copies = [] {
    ptx::cp_async_wait_all();
    __syncthreads();
  };
  const int ahead = stages - 1;
  for (int step = -ahead; step < steps; ++step) {
    if (step >= 0) await_copies();
    if (step + ahead < steps) load(step + ahead, (step + ahead) & ahead);
    if (ahead == 0) await_copies();
    __syncwarp();
    if (step >= 0) use(step, step & ahead);
  }
  await_copies();
}

// A block that owns queries, and walks over keys and values. Its stages follow OwnTiles tiles of its own. The
// result for the widest head would not fit its registers, so it has `cols` of the columns.
template <class Tiling, int OwnTiles>
struct QueryBlock {
  static constexpr int cols = std::min(Tiling::head_size, 256);
  static constexpr int slices = Tiling::head_size / cols;

  static Grid grid(Setup& setup, const GpuTraits& gpu) {
    return {setup.tiles.slots(Tiling::own_rows) * setup.heads * slices, Tiling::threads,
            setup.choose_stages(OwnTiles * Tiling::own_bytes, 2 * Tiling::step_bytes, gpu)};
  }

  // Later queries of a causal document have more to do, so they start first.
  __device__ QueryBlock(const kernel::Attention& attention, const Setup& common)
      : call(attention),
        setup(common),
        head(static_cast<int>(blockIdx.x / slices % setup.heads)),
        queries(setup.tokens_in<Tiling>((gridDim.x - 1 - blockIdx.x) / slices / setup.heads)) {}

  __device__ static int first_col() { return static_cast<int>(blockIdx.x % slices * cols); }

  __device__ HeadRows rows_of(const View& view) const {
    return {view, head, setup.head_size, queries.begin, queries.end};
  }

  // The query in one of this thread's rows. It may lie past the last.
  __device__ int query_in(int row) const {
    return queries.begin + Tiling::first_warp_row() + 8 * row + lane() / 4;
  }

  // A row's random bits, indexed by key.
  __device__ kernel::RandomBits bits_of(int row, const Partners<Tiling>& keys) const {
    if (!setup.drops() || query_in(row) >= queries.end) return {};
    const kernel::Noise& noise = call.pattern.noise;
    return kernel::random_bits(*at<int32_t>(noise.keys, query_in(row)), noise.site,
                               call.pattern.first_head + head)
        .from(-keys.document_starts[row]);
  }

  // use(the first key, the keys' tile, the values' tile), for each step that concerns the warp.
  template <class Use>
  __device__ __forceinline__ void for_each_step(const Partners<Tiling>& keys, Use use) const {
    const int key_head = (head + setup.group_offset) / setup.group_size;
    const auto tile_of = [](int stage) {
      return OwnTiles * Tiling::own_bytes + stage * 2 * Tiling::step_bytes;
    };
    const auto load = [&](int step, int stage) {
      const auto start = [&](const View& view, uint32_t tile) {
        start_loading<Tiling, Tiling::step_rows>(
            tile, {view, key_head, setup.head_size, keys.first_of(step), keys.of_block.end}, setup.aligned);
      };
      start(call.key, tile_of(stage));
      start(call.value, tile_of(stage) + Tiling::step_bytes);
    };
    walk(keys.steps(), setup.stages, load, [&](int step, int stage) {
      const int first = keys.first_of(step);
      if (keys.concerns_warp(first)) use(first, tile_of(stage), tile_of(stage) + Tiling::step_bytes);
    });
  }

  const kernel::Attention& call;
  const Setup& setup;
  int head;
  Interval queries;  // As Setup::tokens_in.
};

// Calls visit<the call's type, whether it has extras: dropout or a cap>(). The plain kernels are built
// without them, since behind a mere branch they would still cost registers, and the compiler may draw
// dropout's bits whether they are used or not. The widest heads have no plain kernels, as their matmuls
// outweigh that.
template <class Visitor>
void with_variant(const kernel::Attention& call, Visitor visit) {
  const bool has_extras = call.pattern.noise.rate > 0 || call.pattern.cap > 0;
  const auto with_type = [&]<class T>(T) {
    has_extras ? visit.template operator()<T, true>() : visit.template operator()<T, false>();
  };
  call.query.dtype == DType::bf16 ? with_type(__nv_bfloat16{}) : with_type(__half{});
}

}  // namespace troupe::cuda::flash
