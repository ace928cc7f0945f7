// Matmuls whose arithmetic follows from b's shape alone, so that a row of c has the same bits among any other
// rows. A transposed b of some depth is multiplied by dot products, and any other in strips. Each element is
// summed by one task, so tiles may be cut to suit the rows and the threads.
#include <algorithm>
#include <span>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/few_rows_matmul.hpp"
#include "kernels/cpu/invariant.hpp"
#include "kernels/cpu/matmul_serial.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/strip_matmul.hpp"
#include "kernels/cpu/tasks.hpp"

namespace troupe::cpu {
namespace {

constexpr int64_t row_grain = 6;  // Whole patches of both kernels.

// Only the depth's cut shows in the bits.
struct Cuts {
  int64_t rows;
  int64_t cols;
  int64_t depth;
};
constexpr Cuts dot_cuts{96, 1024, 576};
constexpr Cuts strip_cuts{516, 640, 256};

// With less, adding up the lanes would outweigh the products.
constexpr int64_t least_dot_depth = 129;

// It has either b or `packed`.
using Product = PackedProduct;

Partition cut(int64_t total, int64_t longest, int64_t grain) {
  return {total, std::max<int64_t>(1, ceil_div(total, longest)), grain};
}

View staged_at(float* memory, int64_t rows, int64_t cols) {
  return {memory, DType::f32, rows, cols, staged_stride(cols)};
}
int64_t floats_of(int64_t rows, int64_t cols) { return rows * staged_stride(cols); }

// Gives `sums` what the products are added to, and returns whether there is any.
bool start_sums(const Product& call, Box tile, const View& sums) {
  const View c = box_of(call.c, tile);
  // With no stride, every row is the bias.
  if (call.bias.present())
    copy_matrix({call.bias.col_range(tile.cols).data, call.bias.dtype, c.rows, c.cols, 0}, sums);
  if (call.accumulate && sums.data != c.data) copy_matrix(c, sums);
  return call.bias.present() || call.accumulate;
}

// A box of the [k, n] matrix as it is stored. Of packed weights, it gives the codes.
View stored_in(const Product& call, Box box) {
  if (call.packed.format.present()) return box_of(call.packed, box, call.transpose_b).codes();
  return box_of(call.b, box, call.transpose_b);
}

// Packed weights are decoded into `memory`.
View weights_in(const Product& call, Box box, float* memory) {
  if (!call.packed.format.present()) return stored_in(call, box);
  const PackedBox packed = box_of(call.packed, box, call.transpose_b);
  const View decoded = View::matrix(memory, call.a.dtype, packed.rows.rows, packed.cols.size());
  decode(packed, decoded);
  return decoded;
}

// A chunk of the tile's rows of a stays in the second-level cache while b passes by.
void multiply_by_dots(const Product& call, Box tile) {
  constexpr int64_t decoded_cols = 16;
  constexpr int64_t least_copied_cols = 128;
  const Partition depth = cut(call.a.cols, dot_cuts.depth, dot_step);
  const bool decodes = call.packed.format.present();
  const Partition across = cut(tile.cols.size(), decodes ? decoded_cols : tile.cols.size(), 4);
  // The copy's stride spreads its rows over the cache, which pays if they are read often.
  const bool copies =
      call.a.dtype != DType::f32 || call.a.cols % dot_step != 0 || tile.cols.size() >= least_copied_cols;
  const int64_t a_floats = floats_of(tile.rows.size(), round_up(depth.largest(), dot_step));
  const int64_t sum_floats = floats_of(tile.rows.size(), tile.cols.size());
  float* scratch = thread_scratch(a_floats + sum_floats + (decodes ? across.largest() * depth.largest() : 0));
  const View sums = staged_at(scratch + a_floats, tile.rows.size(), tile.cols.size());
  const std::span all_sums(sums.as<float>(), sum_floats);
  std::ranges::fill(all_sums, 0.0F);
  start_sums(call, tile, sums);
  for (int64_t chunk = 0; chunk < depth.parts; ++chunk) {
    const View stored = box_of(call.a, {tile.rows, depth[chunk]});
    const View a = copies ? padded_copy(stored, scratch) : stored;
    for (int64_t part = 0; part < across.parts; ++part) {
      const Box box{depth[chunk], across[part].shifted(tile.cols.begin)};
      add_dot_products(a, weights_in(call, box, scratch + a_floats + sum_floats),
                       sums.col_range(across[part]));
    }
  }
  if (call.scale != 1)
    for (float& sum : all_sums) sum *= call.scale;
  copy_matrix(sums, box_of(call.c, tile));
}

// A block of b shares the second-level cache with the next block and the rows of a.
void multiply_in_strips(const Product& call, Box tile) {
  constexpr int64_t block_weights = 1 << 15;
  const View c = box_of(call.c, tile);
  const Partition depth = cut(call.a.cols, strip_cuts.depth, packed_grain);
  const Partition across = cut(c.cols, round_up(block_weights / depth.largest(), widest_strip), widest_strip);
  const auto block = [&](int64_t index) {
    return Box{depth[index / across.parts], across[index % across.parts].shifted(tile.cols.begin)};
  };
  const bool rounds = c.dtype != DType::f32;
  const bool copies = call.a.dtype != DType::f32 || (across.parts > 1 && depth.parts > 1);
  const int64_t a_floats = copies ? floats_of(c.rows, depth.largest()) : 0;
  const int64_t sum_floats = rounds ? floats_of(c.rows, c.cols) : 0;
  const int64_t block_floats = strip_floats(depth.largest(), across.largest());
  float* scratch = thread_scratch(a_floats + sum_floats + 2 * block_floats);
  float* strips = scratch + a_floats + sum_floats;
  const View sums = rounds ? staged_at(scratch + a_floats, c.rows, c.cols) : c;
  const bool adds = start_sums(call, tile, sums);
  const int64_t blocks = depth.parts * across.parts;
  View a;
  for (int64_t index = 0; index < blocks; ++index) {
    const Box box = block(index);
    if (index % across.parts == 0) {
      a = box_of(call.a, {tile.rows, box.rows});
      if (copies) a = stage(a, false, scratch);
    }
    stage_in_strips(weights_in(call, box, strips + block_floats), call.transpose_b, strips);
    multiply_strips({.a = a,
                     .b = strips,
                     .c = sums.col_range(across[index % across.parts]),
                     .accumulate = adds || box.rows.begin > 0,
                     .scale = call.scale,
                     .ahead = index + 1 < blocks ? stored_in(call, block(index + 1)) : View{}});
  }
  if (rounds) copy_matrix(sums, c);
}

void multiply(ThreadPool& pool, const Product& call) {
  constexpr int64_t least_work = 1 << 19;  // Of a task, in multiply-adds.
  const bool by_dots = call.transpose_b && call.a.cols >= least_dot_depth;
  const Cuts cuts = by_dots ? dot_cuts : strip_cuts;
  const int64_t m = call.c.rows;
  const int64_t n = call.c.cols;
  Partition down = cut(m, cuts.rows, row_grain);
  Partition across = cut(n, cuts.cols, packed_grain);
  // With few rows the time goes into reading b, and with little depth into writing c.
  const int64_t work = std::max<int64_t>(m, 16) * n * std::max<int64_t>(call.a.cols, 16);
  const int64_t threads = std::clamp<int64_t>(work / least_work, 1, pool.threads());
  // Threads get equal shares, or else many tasks each.
  while (down.parts * across.parts < 8 * threads && down.parts * across.parts % threads != 0) {
    if (across.largest() > std::max(widest_strip, 2 * down.largest())) {
      ++across.parts;
    } else if (down.largest() > 4 * row_grain) {
      ++down.parts;
    } else {
      break;
    }
  }
  for_each_task(pool, down.parts * across.parts, [&](int64_t task) {
    const Box tile{down[task % down.parts], across[task / down.parts]};
    if (tile.size() > 0) (by_dots ? multiply_by_dots : multiply_in_strips)(call, tile);
  });
}

}  // namespace

// With a transposed a, the rows are the depth, and each element is a sum over all of them.
void run_invariantly(ThreadPool& pool, const kernel::Matmul& call) {
  if (call.transpose_a || call.depth() == 0) return run(pool, call);
  for (int64_t index = 0; index < call.batch.count; ++index) multiply(pool, {call.member(index), {}});
}

void run_invariantly(ThreadPool& pool, const kernel::PackedMatmul& call) {
  if (call.input.cols == 0) return run(pool, call);
  multiply(pool, product_of(call));
}

}  // namespace troupe::cpu
