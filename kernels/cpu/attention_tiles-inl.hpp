// The f32 tiles that both passes of attention work on: filling them from operands, multiplying and masking.
#if defined(TROUPE_ATTENTION_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_ATTENTION_TILES_INL
#undef TROUPE_ATTENTION_TILES_INL
#else
#define TROUPE_ATTENTION_TILES_INL
#endif

#include <cmath>
#include <limits>

#include "kernels/cpu/attention_layout.hpp"
#include "kernels/cpu/dropout-inl.hpp"
#include "kernels/cpu/tile_matmul-inl.hpp"
#include "kernels/cpu/transpose-inl.hpp"
#include "kernels/cpu/vectors-inl.hpp"

// After highway.h, which it needs.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {

// A narrower panel keeps its tiles in the first cache and wastes less beside a causal diagonal, but it must
// fill a patch of the tile matmul.
constexpr int64_t panel_width = std::max<int64_t>(32, 4 * lanes);
static_assert(widest_panel % panel_width == 0);

// Tiles come in three shapes:
//   rows     [keys or queries, padded], one head of one token in each row
//   columns  [padded, panel_width], the transpose of a panel's rows
//   scores   [keys, panel_width]
struct HeadShape {
  explicit HeadShape(const kernel::AttentionPattern& pattern)
      : size(pattern.head_size),
        padded(round_up(size, lanes)),
        scale(pattern.score_scale()),
        cap(pattern.cap * std::numbers::log2e_v<float>) {}

  int64_t panel_floats() const { return panel_width * padded; }
  int64_t tile_floats() const { return tile_height * padded; }

  // Scores are kept in base 2, which saves exp a product.
  float score_scale() const { return scale * std::numbers::log2e_v<float>; }

  int64_t size;
  int64_t padded;
  float scale;
  float cap;  // In base 2, or zero.
};

constexpr int64_t score_floats = tile_height * panel_width;

template <class T>
T* head_of(const View& view, const Panel& panel, int64_t lane, const HeadShape& shape) {
  return view.row<T>(panel.token[lane]) + panel.head[lane] * shape.size;
}

template <class T>
HWY_INLINE void read_head(const T* head, int64_t size, float* row) {
  for (int64_t i = 0; i < size; i += lanes) store(load(head + i, size - i), row + i);
}

template <class T>
HWY_INLINE void write_head(const float* row, int64_t size, T* head) {
  for (int64_t i = 0; i < size; i += lanes) store(load(row + i), head + i, size - i);
}

// The processor does not foresee rows this far apart. Asking for many at once overlaps their delays.
HWY_INLINE void prefetch_head(const View& view, int64_t token, int64_t head, int64_t size) {
  constexpr int64_t cache_line = 64;
  const int64_t element = view.dtype == DType::f32 ? 4 : 2;
  const std::byte* start = view.as<std::byte>() + (token * view.stride + head * size) * element;
  for (int64_t i = 0; i < size * element; i += cache_line) __builtin_prefetch(start + i, 0, 2);
}

HWY_INLINE void prefetch_keys(const View& view, Range keys, int64_t key_head, HeadShape shape) {
  for (int64_t key = keys.begin; key < keys.end; ++key) prefetch_head(view, key, key_head, shape.size);
}

// Each panel asks for its share of the next tile, which spreads the requests over the work on this one.
HWY_INLINE void prefetch_next_tile(const kernel::Attention& call, Range share, int64_t key_head,
                                   HeadShape shape) {
  const Range keys = share.shifted(tile_height).within({0, call.key.rows});
  prefetch_keys(call.key, keys, key_head, shape);
  prefetch_keys(call.value, keys, key_head, shape);
}

HWY_INLINE void prefetch_queries(const View& view, const Panel& panel, HeadShape shape) {
  for (int64_t lane = 0; lane < panel.size; ++lane)
    prefetch_head(view, panel.token[lane], panel.head[lane], shape.size);
}

// A contiguous copy also avoids the cache conflicts of a stride that is a power of two.
inline void read_keys(const View& view, Range keys, int64_t key_head, HeadShape shape, float* rows) {
  with_storage(view.dtype, [&]<class T>(T) {
    for (int64_t key = keys.begin; key < keys.end; ++key, rows += shape.padded)
      read_head(view.row<T>(key) + key_head * shape.size, shape.size, rows);
  });
}

inline void read_queries(const View& view, const Panel& panel, HeadShape shape, float* rows) {
  with_storage(view.dtype, [&]<class T>(T) {
    for (int64_t lane = 0; lane < panel.size; ++lane)
      read_head(head_of<T>(view, panel, lane, shape), shape.size, rows + lane * shape.padded);
  });
  std::fill(rows + panel.size * shape.padded, rows + round_up(panel.size, lanes) * shape.padded, 0.0F);
}

inline void write_queries(const float* rows, const Panel& panel, HeadShape shape, const View& view) {
  with_storage(view.dtype, [&]<class T>(T) {
    for (int64_t lane = 0; lane < panel.size; ++lane)
      write_head(rows + lane * shape.padded, shape.size, head_of<T>(view, panel, lane, shape));
  });
}

inline void rows_to_columns(const float* rows, const Panel& panel, HeadShape shape, float factor,
                            float* columns) {
  for (int64_t lane = 0; lane < panel.size; lane += lanes)
    for (int64_t i = 0; i < shape.size; i += lanes)
      transpose_square(rows + lane * shape.padded + i, shape.padded, factor, columns + i * panel_width + lane,
                       panel_width);
}

inline void columns_to_rows(const float* columns, const Panel& panel, HeadShape shape, float factor,
                            float* rows) {
  for (int64_t lane = 0; lane < panel.size; lane += lanes)
    for (int64_t i = 0; i < shape.size; i += lanes)
      transpose_square(columns + i * panel_width + lane, panel_width, factor, rows + lane * shape.padded + i,
                       shape.padded);
}

// The part of a tile of keys that one panel sees.
struct Encounter {
  Encounter(const Panel& queries, Range tile, const HeadShape& head)
      : panel(queries),
        shape(head),
        keys(queries.keys.within(tile)),
        skipped((keys.begin - tile.begin) * head.padded) {}

  // scores = key_rows · columns
  void score(const float* key_rows, const float* columns, float* scores) const {
    multiply({.rows = keys.size(),
              .cols = panel.size,
              .depth = shape.size,
              .a = key_rows + skipped,
              .a_row_step = shape.padded,
              .a_depth_step = 1,
              .b = columns,
              .c = scores,
              .stride = panel_width});
  }

  // columns += transposed key_rows · scores
  void sum_over_keys(const float* key_rows, const float* scores, float* columns) const {
    multiply({.rows = shape.size,
              .cols = panel.size,
              .depth = keys.size(),
              .a = key_rows + skipped,
              .a_row_step = 1,
              .a_depth_step = shape.padded,
              .b = scores,
              .c = columns,
              .stride = panel_width,
              .accumulate = true});
  }

  // key_rows += scores · query_rows
  void sum_over_queries(const float* scores, const float* query_rows, float* key_rows) const {
    multiply({.rows = keys.size(),
              .cols = shape.size,
              .depth = panel.size,
              .a = scores,
              .a_row_step = panel_width,
              .a_depth_step = 1,
              .b = query_rows,
              .c = key_rows + skipped,
              .stride = shape.padded,
              .accumulate = true});
  }

  // Comes before mask(), whose infinities it would make finite.
  void cap(float* scores) const {
    if (shape.cap == 0) return;
    const Vector inverse = splat(1 / shape.cap);
    for (int64_t key = 0; key < keys.size(); ++key, scores += panel_width) {
      for (int64_t lane = 0; lane < panel.size; lane += lanes) {
        const Vector x = hn::Mul(load(scores + lane), inverse);
        // Highway's tanh loses a NaN.
        const auto is_number = hn::Eq(x, x);
        const Vector bent = hn::Tanh(Floats(), hn::IfThenElseZero(is_number, x));
        store(hn::IfThenElse(is_number, hn::Mul(bent, splat(shape.cap)), x), scores + lane);
      }
    }
  }

  // Sets the scores of hidden keys to minus infinity.
  void mask(float* scores) const {
    const Range common = panel.common_keys.within(keys);
    mask_rows({keys.begin, common.begin}, scores);
    mask_rows({common.end, keys.end}, scores + (common.end - keys.begin) * panel_width);
  }

  // The random bits of the queries from `lane` on, at the first key.
  HWY_INLINE States noise(int64_t lane) const {
    return advanced(hn::LoadU(Words(), &panel.noise[lane]), keys.begin);
  }

  const Panel& panel;
  HeadShape shape;
  Range keys;
  int64_t skipped;  // Floats of the tile's rows that come before `keys`.

 private:
  void mask_rows(Range rows, float* scores) const {
    const hn::RebindToSigned<Floats> integers;
    const Vector hidden = splat(-std::numeric_limits<float>::infinity());
    for (int64_t lane = 0; lane < panel.size; lane += lanes) {
      const auto first = hn::LoadU(integers, &panel.first_key[lane]);
      const auto end = hn::LoadU(integers, &panel.end_key[lane]);
      float* score = scores + lane;
      for (int64_t row = rows.begin; row < rows.end; ++row, score += panel_width) {
        const auto key = hn::Set(integers, static_cast<int32_t>(row));
        const auto seen = hn::AndNot(hn::Lt(key, first), hn::Lt(key, end));
        store(hn::IfThenElse(hn::RebindMask(Floats(), seen), load(score), hidden), score);
      }
    }
  }
};

}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
