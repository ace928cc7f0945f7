#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/blocked_matmul.cpp"
#include <hwy/foreach_target.h>

#include <array>

#include "core/partition.hpp"
#include "kernels/cpu/blocked_matmul.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/strip_patch-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

// Each chunk of the depth costs a pass over c. A block of b takes under half of a 512 KiB cache.
constexpr int64_t longest_chunk = 576;
constexpr int64_t block_floats = 96 * longest_chunk;

// Copying a panel's last elements writes up to a vector past them.
constexpr int64_t panel_floats(int64_t depth) { return patch_rows * depth + round_up(patch_rows, lanes); }

// Lays out the columns of `from` as panels of a.
template <class T>
void copy_panels(const View& from, float* panels) {
  constexpr int64_t steps_at_once = 8;  // They fill whole cache lines of a panel.
  const int64_t depth = from.rows;
  const int64_t cols = from.cols;
  const int64_t stride = from.stride;
  for (int64_t first = 0; first < depth; first += steps_at_once) {
    const int64_t steps = std::min(steps_at_once, depth - first);
    float* target = panels + first * patch_rows;
    const T* source = from.row<T>(first);
    for (int64_t col = 0; col < cols; col += patch_rows, target += panel_floats(depth)) {
      const auto copy = [&](int64_t step, int64_t left) __attribute__((always_inline)) {
        for (int64_t i = 0; i < patch_rows && i < left; i += lanes)
          store(load(source + step * stride + col + i, left - i), target + step * patch_rows + i);
      };
      if (steps == steps_at_once && cols - col >= round_up(patch_rows, lanes)) {
#pragma GCC unroll 8
        for (int64_t step = 0; step < steps_at_once; ++step) copy(step, round_up(patch_rows, lanes));
      } else {
        for (int64_t step = 0; step < steps; ++step) copy(step, cols - col);
      }
    }
  }
}

struct Run {
  HWY_INLINE void prefetch(int64_t byte) const {
    __builtin_prefetch(start + std::min(byte, last_byte), 0, 2);
  }

  const char* start;
  int64_t last_byte;
};

// Hands out a matrix in runs, one for each patch to draw into the cache.
class Runs {
 public:
  Runs() = default;
  explicit Runs(const View& view)
      : row_(view.as<char>()),
        row_bytes_(view.cols * size_of(view.dtype)),
        stride_(view.stride * size_of(view.dtype)),
        rows_left_(view.cols > 0 ? view.rows : 0) {}

  // `idle` is something that is in the cache, for when the matrix has run out.
  HWY_INLINE Run next(int64_t bytes, const void* idle) {
    if (rows_left_ == 0) return {static_cast<const char*>(idle), 0};
    const Run run{row_ + done_, row_bytes_ - done_ - 1};
    done_ += bytes;
    if (done_ >= row_bytes_) {
      done_ = 0;
      if (--rows_left_ > 0) row_ += stride_;
    }
    return run;
  }

 private:
  const char* row_ = nullptr;
  int64_t row_bytes_ = 0;
  int64_t stride_ = 0;
  int64_t rows_left_ = 0;
  int64_t done_ = 0;
};

// c = a·b or c += a·b, for a chunk of the depth and a block of b.
struct Block {
  int64_t depth = 0;
  const float* strips = nullptr;
  View c;
  bool accumulate = false;
  Runs next_block;
};

template <int Rows, class A>
HWY_NOINLINE void multiply_rows(A a, Runs next_rows, int64_t row, Block& block) {
  const int64_t depth = block.depth;
  for (int64_t col = 0; col < block.c.cols; col += strip_width) {
    const Run of_a = next_rows.next(depth * int64_t{sizeof(float)}, a.data);
    const Run of_b = block.next_block.next(depth * int64_t{sizeof(float)}, a.data);
    const PatchOfC c{block.c.row<float>(row) + col, block.c.stride, block.c.cols - col, 1, block.accumulate};
    multiply_by_strip<Rows>(a, block.strips + col * depth, depth, c, [=](int64_t done) {
      of_a.prefetch(done * int64_t{sizeof(float)});
      of_b.prefetch(done * int64_t{sizeof(float)});
    });
  }
}

template <class A>
void multiply_some_rows(A a, const View& next_rows, int64_t row, Block& block) {
  constexpr std::array by_rows{multiply_rows<1, A>, multiply_rows<2, A>, multiply_rows<3, A>,
                               multiply_rows<4, A>, multiply_rows<5, A>, multiply_rows<patch_rows, A>};
  by_rows[std::min(patch_rows, block.c.rows - row) - 1](a, Runs(next_rows), row, block);
}

void multiply_block(const View& a, Block block) {
  for (int64_t row = 0; row < a.rows; row += patch_rows) {
    const View next = a.row_range(Range{row + patch_rows, row + 2 * patch_rows}.within({0, a.rows}));
    multiply_some_rows(RowsOfA{a.row<float>(row), a.stride}, next, row, block);
  }
}

void multiply_block(float* panels, Block block) {
  const int64_t size = panel_floats(block.depth);
  for (int64_t row = 0; row < block.c.rows; row += patch_rows, panels += size) {
    const View next = View::matrix(panels + size, DType::f32, row + patch_rows < block.c.rows ? 1 : 0, size);
    multiply_some_rows(PanelOfA{panels}, next, row, block);
  }
}

constexpr int64_t strips_floats = block_floats + longest_chunk * widest_strip;

int64_t scratch_floats_of(const kernel::Matmul& call) {
  const int64_t depth = std::min(call.depth(), longest_chunk);
  if (call.transpose_a) return strips_floats + ceil_div(call.c.rows, patch_rows) * panel_floats(depth);
  return strips_floats + (call.a.dtype == DType::f32 ? 0 : call.c.rows * staged_stride(depth));
}

void multiply_in_blocks(const kernel::Matmul& call, float* scratch) {
  const Partition chunks{call.depth(), ceil_div(call.depth(), longest_chunk), steps_per_prefetch};
  const Partition blocks{call.c.cols, ceil_div(call.c.cols, block_floats / chunks.largest()), strip_width};
  const auto block_of_b = [&](int64_t index) {
    return box_of(call.b, {chunks[index / blocks.parts], blocks[index % blocks.parts]}, call.transpose_b);
  };
  float* copy_of_a = scratch + strips_floats;
  for (int64_t chunk = 0, index = 0; chunk < chunks.parts; ++chunk) {
    View a = box_of(call.a, {{0, call.c.rows}, chunks[chunk]}, call.transpose_a);
    if (call.transpose_a) {
      with_storage(a.dtype, [&]<class T>(T) { copy_panels<T>(a, copy_of_a); });
    } else if (a.dtype != DType::f32) {
      a = stage(a, false, copy_of_a);
    }
    for (int64_t part = 0; part < blocks.parts; ++part) {
      stage_in_strips(block_of_b(index), call.transpose_b, scratch);
      const bool is_last = ++index == chunks.parts * blocks.parts;
      const Block block{chunks[chunk].size(), scratch, call.c.col_range(blocks[part]),
                        call.accumulate || chunk > 0, is_last ? Runs() : Runs(block_of_b(index))};
      call.transpose_a ? multiply_block(copy_of_a, block) : multiply_block(a, block);
    }
  }
}

// It has been tuned, and measured beside oneDNN's, on AVX2 alone.
bool has_faster_blocks() { return HWY_TARGET == HWY_AVX2; }

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(has_faster_blocks);
HWY_EXPORT(scratch_floats_of);
HWY_EXPORT(multiply_in_blocks);

bool suits_blocks(int64_t rows, int64_t cols) {
  constexpr int64_t least_side = 96;  // That repays the copies.
  return std::min(rows, cols) >= least_side && HWY_DYNAMIC_DISPATCH(has_faster_blocks)();
}

int64_t blocked_scratch_floats(const kernel::Matmul& call) {
  return HWY_DYNAMIC_DISPATCH(scratch_floats_of)(call);
}

void multiply_blocked(const kernel::Matmul& call, float* scratch) {
  HWY_DYNAMIC_DISPATCH(multiply_in_blocks)(call, scratch);
}

}  // namespace troupe::cpu
#endif
