// One chunk of one key head, and the steps of the delta rule that both passes take. The letters are those of
// kernels/delta_chunks.hpp.
#if defined(TROUPE_DELTA_CHUNK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_DELTA_CHUNK_INL
#undef TROUPE_DELTA_CHUNK_INL
#else
#define TROUPE_DELTA_CHUNK_INL
#endif

#include <cmath>

#include "kernels/cpu/delta_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {

struct Chunk {
  static constexpr int64_t tiles = 11;

  Chunk(const kernel::DeltaInputs& operands, int64_t head, TileSupply& supply)
      : inputs(operands),
        key_head(head),
        key_size(operands.heads.key_size),
        value_size(operands.heads.value_size),
        queries(supply.key_rows()),
        keys(supply.key_rows()),
        key_columns(supply.columns()),
        query_products(supply.columns()),
        key_products(supply.columns()),
        decays(supply.columns()),
        inverse(supply.columns()),
        scores(supply.columns()),
        updates(supply.value_rows()),
        work{supply.value_rows(), supply.value_rows()} {}

  View keys_in(const View& view) const { return head_of(view, tokens, key_head, key_size); }
  View values_in(const View& view) const { return head_of(view, tokens, value_head, value_size); }
  View gates_in(const View& view) const { return head_of(view, tokens, value_head, 1); }

  // Moves to the chunk that starts at `first`, and reads its keys.
  void start(int64_t first, Range document) {
    tokens = Range{first, first + chunk_size}.within(document);
    count = tokens.size();
    read_normalised(inputs.key, 1, keys, key_norms);
    transpose(keys, count, key_size, key_columns);
    product({count, count, key_size}, keys.plain(), key_columns, key_products);
  }

  void read_queries() {
    read_normalised(inputs.query, 1 / std::sqrt(static_cast<float>(key_size)), queries, query_norms);
    product({count, count, key_size}, queries.plain(), key_columns, query_products);
  }

  // Turns to one of the key head's value heads: its gates, D and T.
  void select(int64_t member) {
    value_head = key_head * inputs.heads.group_size() + member;
    read_gates();
    for (int64_t i = 0; i < count; ++i) {
      const float decay = std::exp(log_decays[i]);
      if (i == 0) std::fill_n(decays[0], chunk_size, 0.0F);
      if (i > 0) scale_row(decays[i - 1], decay, chunk_size, decays[i]);
      decays[i][i] = 1;
      from_start[i] = i == 0 ? decay : decay * from_start[i - 1];
    }
    std::copy_n(decays[count - 1], chunk_size, to_end.begin());
    invert();
  }

  void find_scores() const {
    for (int64_t i = 0; i < count; ++i)
      for (int64_t j = 0; j < count; j += lanes)
        store(hn::Mul(load(decays[i] + j), load(query_products[i] + j)), scores[i] + j);
  }

  // Here and below, a state that is not `filled` stands for zeros.
  void find_updates(Tile state, bool filled) const {
    const auto& [errors, recalled] = work;
    read_tile(values_in(inputs.value), errors);
    if (filled) product({count, value_size, key_size}, keys.plain(), state, recalled);
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t j = 0; j < value_size; j += lanes) {
        Vector error = load(errors[i] + j);
        if (filled) error = hn::NegMulAdd(splat(from_start[i]), load(recalled[i] + j), error);
        store(hn::Mul(error, splat(strengths[i])), errors[i] + j);
      }
    }
    triangular_product(Triangle::lower, count, value_size, inverse.plain(), errors, updates);
  }

  void advance(Tile state, bool filled) const {
    if (filled) scale_tile(state, whole_decay(), key_size, value_size);
    scale_rows(updates, to_end, count, value_size, work[0]);
    product({key_size, value_size, count}, key_columns.plain(), work[0], state, filled);
  }

  float whole_decay() const { return from_start[count - 1]; }

  const kernel::DeltaInputs& inputs;
  int64_t key_head;
  int64_t key_size;
  int64_t value_size;
  Range tokens;
  int64_t count = 0;
  int64_t value_head = 0;

  Tile queries;
  Tile keys;
  Tile key_columns;          // Kᵀ
  Tile query_products;       // QKᵀ
  Tile key_products;         // KKᵀ
  Tile decays;               // D
  Tile inverse;              // T
  Tile scores;               // P
  Tile updates;              // U
  std::array<Tile, 2> work;  // As U, and free between steps.

  PerToken query_norms{};  // What each was multiplied by.
  PerToken key_norms{};
  PerToken strengths{};   // b
  PerToken steps{};       // With their bias.
  PerToken log_decays{};  // g
  PerToken from_start{};  // e
  PerToken to_end{};      // r
  float rate = 0;

 private:
  void read_normalised(const View& view, float length, Tile tile, PerToken& norms) const {
    read_tile(keys_in(view), tile);
    for (int64_t i = 0; i < count; ++i)
      norms[i] = length / std::sqrt(dot(tile[i], tile[i], key_size) + kernel::delta_epsilon);
    scale_rows(tile, norms, count, key_size, tile);
  }

  void read_gates() {
    float bias = 0;
    read_tile(head_of(inputs.log_rate, {0, 1}, value_head, 1), {&rate, 1});
    read_tile(head_of(inputs.step_bias, {0, 1}, value_head, 1), {&bias, 1});
    read_tile(gates_in(inputs.strength), {strengths.data(), 1});
    read_tile(gates_in(inputs.step), {steps.data(), 1});
    rate = std::exp(rate);
    for (int64_t i = 0; i < count; ++i) {
      strengths[i] = 1 / (1 + std::exp(-strengths[i]));
      steps[i] += bias;
      log_decays[i] = -rate * (std::max(steps[i], 0.0F) + std::log1p(std::exp(-std::abs(steps[i]))));
    }
  }

  // By forward substitution, a row at a time.
  void invert() const {
    constexpr int64_t vectors = chunk_size / lanes;
    for (int64_t i = 0; i < count; ++i) {
      Vector row[vectors];
      for (Vector& part : row) part = zeros();
      for (int64_t j = 0; j < i; ++j) {
        const Vector factor = splat(decays[i][j] * key_products[i][j]);
#pragma GCC unroll 8
        for (int64_t k = 0; k < vectors; ++k)
          row[k] = hn::MulAdd(factor, load(inverse[j] + k * lanes), row[k]);
      }
#pragma GCC unroll 8
      for (int64_t k = 0; k < vectors; ++k)
        store(hn::Mul(row[k], splat(-strengths[i])), inverse[i] + k * lanes);
      inverse[i][i] = 1;
    }
  }
};

}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
