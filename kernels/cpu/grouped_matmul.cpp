// The experts' matmuls and the gradients of their weights. All experts' tiles form one list of tasks, which
// follows from the shapes and the offsets alone.
#include <algorithm>
#include <vector>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/direct_matmul.hpp"
#include "kernels/cpu/invariant.hpp"
#include "kernels/cpu/matmul_serial.hpp"
#include "kernels/cpu/routing_slots.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/strip_matmul.hpp"
#include "kernels/cpu/sums.hpp"
#include "kernels/cpu/tasks.hpp"

namespace troupe::cpu {
namespace {

constexpr int64_t line_floats = 16;

// A tile stages its input and its weights anew, at a cost that falls with its sides.
constexpr int64_t most_tile_slots = 384;
constexpr int64_t widest_tile = 1024;
constexpr int64_t longest_gradient_side = 512;
constexpr int64_t most_gathered_slots = 256;

// Into the fewest even runs that are no longer than `longest`, which is whole grains. There is at least one.
Partition cut(int64_t total, int64_t longest, int64_t grain) {
  return {total, std::max<int64_t>(1, ceil_div(total, longest)), grain};
}

struct ExpertTile {
  int64_t expert = 0;
  Box box;           // Of the output, or of the expert's part of a gradient.
  int64_t work = 0;  // Only its order among the tiles matters.
};

// The largest go first, so that the threads finish together.
void for_each_tile(ThreadPool& pool, std::vector<ExpertTile> tiles,
                   const std::function<void(const ExpertTile&)>& body) {
  std::ranges::stable_sort(tiles, std::greater(), &ExpertTile::work);
  for_each_task(pool, std::ssize(tiles), [&](int64_t task) { body(tiles[task]); });
}

int64_t staged_floats(int64_t rows, int64_t cols) { return rows * staged_stride(cols); }

View staged_view(float* memory, DType dtype, int64_t rows, int64_t cols) {
  return {memory, dtype, rows, cols, staged_stride(cols)};
}

// Copies the slots' rows into working memory, in f32 or in their own type.
View gather(const kernel::SlotRows& source, DType dtype, float* memory) {
  const View& matrix = source.matrix;
  const View staged = staged_view(memory, dtype, slot_count(source), matrix.cols);
  for (int64_t slot = 0; slot < staged.rows; ++slot) {
    const int64_t row = row_of_slot(source, slot);
    copy_matrix(matrix.row_range({row, row + 1}), staged.row_range({slot, slot + 1}));
  }
  return staged;
}

View rows_of_expert(const kernel::GroupedMatmul& call, int64_t expert) {
  return call.weights.row_range(Range{expert, expert + 1}.scaled(call.weights.rows / call.experts()));
}

// These give a box of an expert's [k, n] matrix, as it is stored.
PackedBox packed_in(const kernel::GroupedMatmul& call, int64_t expert, Box box) {
  return box_of({call.format, rows_of_expert(call, expert), {0, call.format.cols}}, box, call.transposed);
}

// Of packed weights, it gives the codes.
View stored_in(const kernel::GroupedMatmul& call, int64_t expert, Box box) {
  if (call.format.present()) return packed_in(call, expert, box).codes();
  return box_of(rows_of_expert(call, expert), box, call.transposed);
}

// Packed weights are decoded into `memory`.
View weights_in(const kernel::GroupedMatmul& call, int64_t expert, Box box, float* memory) {
  if (!call.format.present()) return stored_in(call, expert, box);
  const PackedBox packed = packed_in(call, expert, box);
  const View decoded = View::matrix(memory, call.output.dtype, packed.rows.rows, packed.cols.size());
  decode(packed, decoded);
  return decoded;
}

// How a tile walks over its weights. A block is long in the direction in which they are stored, and small
// enough to share the second-level cache with the next block and the input.
struct WeightBlocks {
  WeightBlocks(const kernel::GroupedMatmul& call, Range tile_cols)
      : depth(cut(call.input.matrix.cols, call.transposed ? 512 : 256,
                  call.format.present() ? packed_grain : line_floats)),
        cols(cut(tile_cols.size(), call.transposed ? 64 : 128, widest_strip)),
        first_col(tile_cols.begin) {}

  int64_t count() const { return depth.parts * cols.parts; }
  Box operator[](int64_t index) const {
    return {depth[index / cols.parts], cols[index % cols.parts].shifted(first_col)};
  }
  int64_t floats() const { return strip_floats(depth.largest(), cols.largest()); }

  Partition depth;
  Partition cols;
  int64_t first_col;
};

// With no stride, every row is the bias.
View bias_in(const kernel::GroupedMatmul& call, const ExpertTile& tile) {
  const View bias = box_of(call.bias, {{tile.expert, tile.expert + 1}, tile.box.cols});
  return {bias.data, bias.dtype, tile.box.rows.size(), bias.cols, 0};
}

// An output of a half type is summed in scratch.
void multiply_by_blocks(const kernel::GroupedMatmul& call, const ExpertTile& tile) {
  const View output = box_of(call.output, tile.box);
  const bool rounds = output.dtype != DType::f32;
  const WeightBlocks blocks(call, tile.box.cols);
  const int64_t input_floats = staged_floats(output.rows, blocks.depth.largest());
  const int64_t sum_floats = rounds ? staged_floats(output.rows, output.cols) : 0;
  float* scratch =
      thread_scratch(input_floats + sum_floats + (call.format.present() ? 2 : 1) * blocks.floats());
  float* strips = scratch + input_floats + sum_floats;
  const View sums =
      rounds ? staged_view(scratch + input_floats, DType::f32, output.rows, output.cols) : output;
  if (call.bias.present()) copy_matrix(bias_in(call, tile), sums);
  if (call.accumulate && rounds) copy_matrix(output, sums);
  View input;
  for (int64_t index = 0; index < blocks.count(); ++index) {
    const auto [depth, cols] = blocks[index];
    if (cols.begin == blocks.first_col)
      input = gather(slots_in(call.input, {tile.box.rows, depth}), DType::f32, scratch);
    stage_in_strips(weights_in(call, tile.expert, {depth, cols}, strips + blocks.floats()), call.transposed,
                    strips);
    multiply_strips(
        {.a = input,
         .b = strips,
         .c = sums.col_range(cols.shifted(-blocks.first_col)),
         .accumulate = call.accumulate || call.bias.present() || depth.begin > 0,
         .scale = call.scale,
         .ahead = index + 1 < blocks.count() ? stored_in(call, tile.expert, blocks[index + 1]) : View{}});
  }
  if (rounds) copy_matrix(sums, output);
}

// Runs `part` by oneDNN on these operands, after gathering those that list their rows. Returns c, which is
// placed in the thread's scratch if it has only a shape.
template <class Product>
View multiply_slots(Product part, const kernel::SlotRows& a, const kernel::SlotRows& b) {
  const auto floats = [](const kernel::SlotRows& source) {
    return source.rows.present() ? staged_floats(source.rows.rows, source.matrix.cols) : 0;
  };
  const auto layout = [](const kernel::SlotRows& source) {
    const View& matrix = source.matrix;
    return source.rows.present() ? staged_view(nullptr, matrix.dtype, source.rows.rows, matrix.cols) : matrix;
  };
  part.a = layout(a);
  part.b = layout(b);
  const int64_t c_floats = part.c.present() ? 0 : part.c.rows * part.c.stride;
  float* scratch = thread_scratch(floats(a) + floats(b) + c_floats + serial_scratch_floats(part));
  if (a.rows.present()) part.a = gather(a, a.matrix.dtype, scratch);
  if (b.rows.present()) part.b = gather(b, b.matrix.dtype, scratch + floats(a));
  scratch += floats(a) + floats(b);
  if (!part.c.present()) part.c.data = scratch;
  multiply_serially(part, scratch + c_floats);
  return part.c;
}

// For a half type that the processor multiplies as it is, and for a few slots on packed weights.
void multiply_whole(const kernel::GroupedMatmul& call, const ExpertTile& tile) {
  const View output = box_of(call.output, tile.box);
  const Range depth{0, call.input.matrix.cols};
  const Box box{depth, tile.box.cols};
  const kernel::SlotRows input = slots_in(call.input, {tile.box.rows, depth});
  const kernel::Matmul part{.transpose_b = call.transposed,
                            .c = staged_view(nullptr, DType::f32, output.rows, output.cols),
                            .scale = call.scale};
  const View sums = call.format.present()
                        ? multiply_slots(PackedProduct{part, packed_in(call, tile.expert, box)}, input, {})
                        : multiply_slots(part, input, {stored_in(call, tile.expert, box), {}});
  if (call.bias.present()) add_matrix(bias_in(call, tile), sums);
  if (call.accumulate) add_matrix(output, sums);
  copy_matrix(sums, output);
}

void fill_with_zeros(const View& view) {
  for (int64_t row = 0; row < view.rows; ++row) std::fill_n(view.row<float>(row), view.cols, 0.0F);
}

void differentiate_tile(const kernel::GroupedWeightGradient& call, const ExpertTile& tile) {
  const auto [rows, cols] = tile.box;
  const View gradient = box_of(call.gradient, {rows.shifted(tile.expert * call.a.matrix.cols), cols});
  const Range slots = slots_of(call.offsets, tile.expert);
  if (slots.empty()) return fill_with_zeros(gradient);
  const Partition chunks = cut(slots.size(), most_gathered_slots, 1);
  for (int64_t index = 0; index < chunks.parts; ++index) {
    const Range chunk = chunks[index].shifted(slots.begin);
    multiply_slots(
        kernel::Matmul{.transpose_a = true, .c = gradient, .accumulate = call.accumulate || index > 0},
        slots_in(call.a, {chunk, rows}), slots_in(call.b, {chunk, cols}));
  }
}

std::vector<ExpertTile> tiles_of(const kernel::GroupedMatmul& call) {
  const Partition across = cut(call.output.cols, widest_tile, widest_strip);
  std::vector<ExpertTile> tiles;
  for (int64_t expert = 0; expert < call.experts(); ++expert) {
    const Range slots = slots_of(call.offsets, expert);
    if (slots.empty()) continue;
    const Partition down = cut(slots.size(), most_tile_slots, 1);
    for (int64_t index = 0; index < down.parts * across.parts; ++index) {
      const Box box{down[index % down.parts].shifted(slots.begin), across[index / down.parts]};
      tiles.push_back({expert, box, box.size()});
    }
  }
  return tiles;
}

}  // namespace

void run(ThreadPool& pool, const kernel::GroupedMatmul& call) {
  const bool directly = call.output.dtype == DType::bf16 && multiplies_bf16();
  for_each_tile(pool, tiles_of(call), [&](const ExpertTile& tile) {
    const bool by_dots = call.format.present() && call.transposed && tile.box.rows.size() <= most_dot_rows;
    ((directly || by_dots) && call.input.matrix.cols > 0 ? multiply_whole : multiply_by_blocks)(call, tile);
  });
}

void run_invariantly(ThreadPool& pool, const kernel::GroupedMatmul& call) {
  for_each_tile(pool, tiles_of(call), [&](const ExpertTile& tile) { multiply_by_blocks(call, tile); });
}

void run(ThreadPool& pool, const kernel::GroupedWeightGradient& call) {
  if (call.slots == 0) {
    return for_each_row_block(pool, call.gradient.rows, call.gradient.cols,
                              [&](Range rows) { fill_with_zeros(call.gradient.row_range(rows)); });
  }
  const Partition down = cut(call.a.matrix.cols, longest_gradient_side, line_floats);
  const Partition across = cut(call.b.matrix.cols, longest_gradient_side, widest_strip);
  std::vector<ExpertTile> tiles;
  for (int64_t expert = 0; expert < call.experts(); ++expert) {
    const int64_t slots = slots_of(call.offsets, expert).size();
    if (slots == 0 && call.accumulate) continue;
    for (int64_t index = 0; index < down.parts * across.parts; ++index)
      tiles.push_back({expert, {down[index / across.parts], across[index % across.parts]}, slots});
  }
  for_each_tile(pool, std::move(tiles), [&](const ExpertTile& tile) { differentiate_tile(call, tile); });
}

void run(ThreadPool& pool, const kernel::GroupedColumnSum& call) {
  for_each_task(pool, call.sums.rows, [&](int64_t expert) {
    const View input = call.input.row_range(slots_of(call.offsets, expert));
    // With no stride, every row of the sum is the same memory.
    add_matrix(input, {call.sums.row<float>(expert), DType::f32, input.rows, input.cols, 0});
  });
}

}  // namespace troupe::cpu
