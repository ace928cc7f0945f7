// The f32 tiles that the delta rule works on: filling them from operands, multiplying and scaling.
//
// What lies past a tile's last token or element means nothing. It stays in its lanes, as no sum reaches it.
#if defined(TROUPE_DELTA_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_DELTA_TILES_INL
#undef TROUPE_DELTA_TILES_INL
#else
#define TROUPE_DELTA_TILES_INL
#endif

#include <array>
#include <utility>

#include "kernels/cpu/delta_documents.hpp"
#include "kernels/cpu/staging.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/tile_matmul-inl.hpp"
#include "kernels/cpu/transpose-inl.hpp"
#include "kernels/delta_chunks.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {

constexpr int64_t chunk_size = kernel::delta_chunk_size;

// A number for each token of a chunk.
using PerToken = std::array<float, chunk_size>;

// The left factor of a product.
struct Factor {
  const float* data = nullptr;
  int64_t row_step = 0;
  int64_t depth_step = 0;
};

struct Tile {
  float* operator[](int64_t row) const { return data + row * stride; }
  Factor plain() const { return {data, stride, 1}; }
  Factor transposed() const { return {data, 1, stride}; }
  View view(int64_t rows, int64_t cols) const { return {data, DType::f32, rows, cols, stride}; }

  float* data = nullptr;
  int64_t stride = 0;
};

// Deals out the thread's scratch. There is a state for each value head of a key head.
class TileSupply {
 public:
  TileSupply(const kernel::DeltaHeads& heads, int64_t tiles)
      : heads_(heads),
        tile_floats_(chunk_size * staged_stride(std::max({heads.key_size, heads.value_size, chunk_size}))),
        state_floats_(heads.key_size * staged_stride(heads.value_size)),
        next_(thread_scratch(tiles * tile_floats_ + heads.group_size() * state_floats_)),
        states_(next_ + tiles * tile_floats_) {}

  Tile key_rows() { return take(staged_stride(heads_.key_size)); }
  Tile value_rows() { return take(staged_stride(heads_.value_size)); }
  Tile columns() { return take(chunk_size); }  // A column for each token, and any of the three heights.

  Tile state(int64_t member) const {
    return {states_ + member * state_floats_, staged_stride(heads_.value_size)};
  }

 private:
  Tile take(int64_t stride) {
    TROUPE_ASSERT(next_ < states_);
    return {std::exchange(next_, next_ + tile_floats_), stride};
  }

  kernel::DeltaHeads heads_;
  int64_t tile_floats_;
  int64_t state_floats_;
  float* next_;
  float* states_;
};

inline View head_of(const View& view, Range tokens, int64_t head, int64_t size) {
  return box_of(view, {tokens, Range{head, head + 1}.scaled(size)});
}

inline void read_tile(const View& part, Tile tile) {
  prefetch_rows(part);
  copy_matrix(part, tile.view(part.rows, part.cols));
}

inline void write_tile(Tile tile, const View& part) {
  prefetch_rows(part);
  copy_matrix(tile.view(part.rows, part.cols), part);
}

inline void transpose(Tile from, int64_t rows, int64_t cols, Tile to) {
  for (int64_t row = 0; row < rows; row += lanes)
    for (int64_t col = 0; col < cols; col += lanes)
      transpose_square(from[row] + col, from.stride, 1, to[col] + row, to.stride);
}

struct ProductShape {
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;
};

// c = a·b, or c += a·b. The last two have one stride.
inline void product(ProductShape shape, Factor a, Tile b, Tile c, bool accumulate = false) {
  multiply({shape.rows, shape.cols, shape.depth, a.data, a.row_step, a.depth_step, b.data, c.data, b.stride,
            accumulate});
}

enum class Triangle { lower, upper };

// The same, for a square `a` that has zeros outside a triangle. It passes over most of them.
inline void triangular_product(Triangle triangle, int64_t rows, int64_t cols, Factor a, Tile b, Tile c,
                               bool accumulate = false) {
  constexpr int64_t band = 12;
  for (int64_t first = 0; first < rows; first += band) {
    const int64_t end = std::min(first + band, rows);
    const Range depth = triangle == Triangle::lower ? Range{0, end} : Range{first, rows};
    product({end - first, cols, depth.size()},
            {a.data + first * a.row_step + depth.begin * a.depth_step, a.row_step, a.depth_step},
            {b[depth.begin], b.stride}, {c[first], c.stride}, accumulate);
  }
}

HWY_INLINE void scale_row(const float* from, float factor, int64_t cols, float* to) {
  for (int64_t i = 0; i < cols; i += lanes) store(hn::Mul(load(from + i), splat(factor)), to + i);
}

inline void scale_rows(Tile from, const PerToken& factors, int64_t rows, int64_t cols, Tile to) {
  for (int64_t row = 0; row < rows; ++row) scale_row(from[row], factors[row], cols, to[row]);
}

inline void scale_tile(Tile tile, float factor, int64_t rows, int64_t cols) {
  for (int64_t row = 0; row < rows; ++row) scale_row(tile[row], factor, cols, tile[row]);
}

HWY_INLINE float dot(const float* a, const float* b, int64_t size) {
  Vector sum = zeros();
  for (int64_t i = 0; i < size; i += lanes)
    sum = hn::MulAdd(load(a + i, size - i), load(b + i, size - i), sum);
  return sum_of(sum);
}

}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
