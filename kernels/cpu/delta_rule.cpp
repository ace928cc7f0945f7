// The delta rule and its derivative. A task takes one key head, with its value heads, through one document.
// The letters are those of kernels/delta_chunks.hpp.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/delta_rule.cpp"
#include <hwy/foreach_target.h>

#include <numeric>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/delta_chunk-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

void write_output(const Chunk& chunk, Tile state, bool filled, const View& output) {
  const Tile sums = chunk.work[0];
  if (filled) {
    product({chunk.count, chunk.value_size, chunk.key_size}, chunk.queries.plain(), state, sums);
    scale_rows(sums, chunk.from_start, chunk.count, chunk.value_size, sums);
  }
  chunk.find_scores();
  triangular_product(Triangle::lower, chunk.count, chunk.value_size, chunk.scores.plain(), chunk.updates,
                     sums, filled);
  write_tile(sums, chunk.values_in(output));
}

void apply_rule(const kernel::DeltaRule& call, Range document, int64_t key_head) {
  const kernel::DeltaHeads& heads = call.inputs.heads;
  TileSupply supply(heads, Chunk::tiles);
  Chunk chunk(call.inputs, key_head, supply);
  for (int64_t first = document.begin; first < document.end; first += chunk_size) {
    chunk.start(first, document);
    chunk.read_queries();
    const bool filled = first > document.begin;
    const bool is_last = chunk.tokens.end == document.end;
    for (int64_t member = 0; member < heads.group_size(); ++member) {
      chunk.select(member);
      const Tile state = supply.state(member);
      chunk.find_updates(state, filled);
      write_output(chunk, state, filled, call.output);
      if (!is_last) chunk.advance(state, filled);
    }
  }
}

// The gradients of queries and keys are summed as columns, where a factor for each token is a vector.
class Derivative {
 public:
  Derivative(const kernel::DeltaRuleBackward& call, const kernel::CpuDeltaWorkspace& workspace,
             Range document, int64_t key_head)
      : call_(call),
        workspace_(workspace),
        document_(document),
        supply_(call.inputs.heads, Chunk::tiles + own_tiles),
        chunk_(call.inputs, key_head, supply_) {}

  // Leaves U, and the state between each two chunks, in the workspace.
  void recompute() {
    for (int64_t first = document_.begin; first < document_.end; first += chunk_size) {
      chunk_.start(first, document_);
      for (int64_t member = 0; member < call_.inputs.heads.group_size(); ++member) {
        chunk_.select(member);
        const Tile state = supply_.state(member);
        chunk_.find_updates(state, has_earlier());
        write_tile(chunk_.updates, chunk_.values_in(workspace_.updates));
        if (!has_later()) continue;
        chunk_.advance(state, has_earlier());
        copy_matrix(state.view(chunk_.key_size, chunk_.value_size), state_before(chunk_.tokens.end));
      }
    }
  }

  // The supply's states now hold dS.
  void walk_back() {
    for (int64_t index = ceil_div(document_.size(), chunk_size) - 1; index >= 0; --index) {
      start_chunk(document_.begin + index * chunk_size);
      for (int64_t member = 0; member < call_.inputs.heads.group_size(); ++member) {
        chunk_.select(member);
        const Tile state_gradient = supply_.state(member);
        differentiate_updates(state_gradient);
        differentiate_products();
        differentiate_gates(differentiate_state_products(state_gradient));
        if (has_earlier()) retreat(state_gradient);
      }
      finish_chunk();
    }
  }

 private:
  static constexpr int64_t own_tiles = 11;

  // Each decay times its own gradient, for those that are not in D.
  struct DecayTerms {
    PerToken from_start{};
    PerToken to_end{};
    float whole = 0;
  };

  bool has_earlier() const { return chunk_.tokens.begin > document_.begin; }
  bool has_later() const { return chunk_.tokens.end < document_.end; }

  View state_before(int64_t token) const {
    return workspace_.states.row_range(Range{0, chunk_.key_size}.shifted(
        kernel::delta_state_row(call_.inputs.heads, token, chunk_.value_head)));
  }

  void start_chunk(int64_t first) {
    chunk_.start(first, document_);
    chunk_.read_queries();
    transpose(chunk_.queries, chunk_.count, chunk_.key_size, query_columns_);
    for (const Tile tile : {query_gradients_, key_gradients_})
      std::fill(tile[0], tile[chunk_.key_size], 0.0F);
    for (const Tile tile : {query_product_gradients_, key_product_gradients_})
      std::fill(tile[0], tile[chunk_size], 0.0F);
  }

  // Finds Y and dV.
  void differentiate_updates(Tile state_gradient) {
    const int64_t count = chunk_.count;
    const int64_t size = chunk_.value_size;
    const Tile sums = chunk_.work[0];
    read_tile(chunk_.values_in(call_.output_gradient), output_gradients_);
    if (has_later()) {
      product({count, size, chunk_.key_size}, chunk_.keys.plain(), state_gradient, sums);
      scale_rows(sums, chunk_.to_end, count, size, sums);
    }
    chunk_.find_scores();
    triangular_product(Triangle::upper, count, size, chunk_.scores.transposed(), output_gradients_, sums,
                       has_later());
    triangular_product(Triangle::upper, count, size, chunk_.inverse.transposed(), sums, update_gradients_);
    scale_rows(update_gradients_, chunk_.strengths, count, size, sums);
    write_tile(sums, chunk_.values_in(call_.value_gradient));
    for (int64_t i = 0; i < count; ++i) recall_factors_[i] = -chunk_.from_start[i] * chunk_.strengths[i];
  }

  // Adds to d(QKᵀ) and d(KKᵀ), and finds D ∘ dD and the strengths' gradient.
  void differentiate_products() {
    const int64_t count = chunk_.count;
    read_tile(chunk_.values_in(workspace_.updates), chunk_.updates);
    transpose(chunk_.updates, count, chunk_.value_size, update_columns_);
    product({count, count, chunk_.value_size}, output_gradients_.plain(), update_columns_, decay_terms_);
    product({count, count, chunk_.value_size}, update_gradients_.plain(), update_columns_, columns_);
    PerToken strength_gradients{};
    for (int64_t i = 0; i < count; ++i) {
      strength_gradients[i] = (1 - chunk_.strengths[i]) * std::exchange(columns_[i][i], 0.0F);
      for (int64_t j = 0; j <= i; j += lanes) {
        const Vector decay = load(chunk_.decays[i] + j);
        const Vector of_queries = hn::Mul(decay, load(decay_terms_[i] + j));
        const Vector of_keys = hn::Mul(hn::Mul(decay, splat(-chunk_.strengths[i])), load(columns_[i] + j));
        store(hn::Add(load(query_product_gradients_[i] + j), of_queries), query_product_gradients_[i] + j);
        store(hn::Add(load(key_product_gradients_[i] + j), of_keys), key_product_gradients_[i] + j);
        store(hn::MulAdd(of_queries, load(chunk_.query_products[i] + j),
                         hn::Mul(of_keys, load(chunk_.key_products[i] + j))),
              decay_terms_[i] + j);
      }
    }
    write_tile({strength_gradients.data(), 1}, chunk_.gates_in(call_.strength_gradient));
  }

  // Adds state · columns, times each token's factor, to the gradient of `of`, and its dot product with `of`
  // to the token's term.
  void add_state_product(Tile state, Tile columns, const PerToken& factors, Tile of, Tile gradient,
                         PerToken& terms) const {
    product({chunk_.key_size, chunk_.count, chunk_.value_size}, state.plain(), columns, state_product_);
    for (int64_t j = 0; j < chunk_.count; j += lanes) {
      const Vector factor = load(&factors[j]);
      Vector sum = load(&terms[j]);
      for (int64_t i = 0; i < chunk_.key_size; ++i) {
        const Vector part = hn::Mul(factor, load(state_product_[i] + j));
        store(hn::Add(load(gradient[i] + j), part), gradient[i] + j);
        sum = hn::MulAdd(part, load(of[i] + j), sum);
      }
      store(sum, &terms[j]);
    }
  }

  // What reaches the queries and keys through S and S'.
  DecayTerms differentiate_state_products(Tile state_gradient) const {
    DecayTerms terms;
    if (has_later()) {
      add_state_product(state_gradient, update_columns_, chunk_.to_end, chunk_.key_columns, key_gradients_,
                        terms.to_end);
    }
    if (!has_earlier()) return terms;
    const View kept = state_before(chunk_.tokens.begin);
    const Tile state{kept.as<float>(), kept.stride};
    if (has_later()) {
      for (int64_t i = 0; i < kept.rows; ++i) terms.whole += dot(state[i], state_gradient[i], kept.cols);
      terms.whole *= chunk_.whole_decay();
    }
    transpose(output_gradients_, chunk_.count, kept.cols, columns_);
    add_state_product(state, columns_, chunk_.from_start, query_columns_, query_gradients_, terms.from_start);
    transpose(update_gradients_, chunk_.count, kept.cols, columns_);
    add_state_product(state, columns_, recall_factors_, chunk_.key_columns, key_gradients_, terms.from_start);
    return terms;
  }

  void differentiate_gates(const DecayTerms& terms) const {
    PerToken from_tokens = terms.to_end;  // Over the decays from each token that end at i or later.
    float from_state = terms.whole;
    PerToken rate_terms{};
    PerToken step_gradients{};
    for (int64_t i = chunk_.count - 1; i >= 0; --i) {
      for (int64_t j = 0; j < i; j += lanes)
        store(hn::Add(load(&from_tokens[j]), load(decay_terms_[i] + j)), &from_tokens[j]);
      from_state += terms.from_start[i];
      const float gradient = std::accumulate(from_tokens.begin(), from_tokens.begin() + i, from_state);
      rate_terms[i] = gradient * chunk_.log_decays[i];
      step_gradients[i] = -gradient * chunk_.rate / (1 + std::exp(-chunk_.steps[i]));
    }
    write_tile({rate_terms.data(), 1}, chunk_.gates_in(workspace_.log_rate_terms));
    write_tile({step_gradients.data(), 1}, chunk_.gates_in(workspace_.step_bias_terms));
    write_tile({step_gradients.data(), 1}, chunk_.gates_in(call_.step_gradient));
  }

  // From dS' to dS.
  void retreat(Tile state_gradient) const {
    const ProductShape shape{chunk_.key_size, chunk_.value_size, chunk_.count};
    const Tile scaled = chunk_.work[0];
    if (has_later()) scale_tile(state_gradient, chunk_.whole_decay(), shape.rows, shape.cols);
    scale_rows(output_gradients_, chunk_.from_start, chunk_.count, shape.cols, scaled);
    product(shape, query_columns_.plain(), scaled, state_gradient, has_later());
    scale_rows(update_gradients_, recall_factors_, chunk_.count, shape.cols, scaled);
    product(shape, chunk_.key_columns.plain(), scaled, state_gradient, true);
  }

  void finish_chunk() const {
    const int64_t count = chunk_.count;
    const ProductShape shape{chunk_.key_size, count, count};
    transpose(query_product_gradients_, count, count, columns_);
    product(shape, chunk_.key_columns.plain(), columns_, query_gradients_, true);
    product(shape, query_columns_.plain(), query_product_gradients_, key_gradients_, true);
    transpose(key_product_gradients_, count, count, columns_);
    for (int64_t i = 0; i < count * chunk_size; i += lanes)
      store(hn::Add(load(columns_[0] + i), load(key_product_gradients_[0] + i)), columns_[0] + i);
    product(shape, chunk_.key_columns.plain(), columns_, key_gradients_, true);
    differentiate_norm(query_gradients_, chunk_.queries, static_cast<float>(chunk_.key_size),
                       chunk_.query_norms, call_.query_gradient);
    differentiate_norm(key_gradients_, chunk_.keys, 1, chunk_.key_norms, call_.key_gradient);
  }

  // The normalised rows have the length 1 / sqrt(shrinkage).
  void differentiate_norm(Tile gradient_columns, Tile normalised, float shrinkage, const PerToken& norms,
                          const View& result) const {
    const Tile rows{columns_.data, normalised.stride};
    transpose(gradient_columns, chunk_.key_size, chunk_.count, rows);
    for (int64_t i = 0; i < chunk_.count; ++i) {
      const Vector along = splat(shrinkage * dot(rows[i], normalised[i], chunk_.key_size));
      for (int64_t j = 0; j < chunk_.key_size; j += lanes)
        store(hn::Mul(hn::NegMulAdd(along, load(normalised[i] + j), load(rows[i] + j)), splat(norms[i])),
              rows[i] + j);
    }
    write_tile(rows, chunk_.keys_in(result));
  }

  const kernel::DeltaRuleBackward& call_;
  const kernel::CpuDeltaWorkspace& workspace_;
  Range document_;
  TileSupply supply_;
  Chunk chunk_;

  // Of the key head.
  Tile query_columns_ = supply_.columns();
  Tile query_gradients_ = supply_.columns();
  Tile key_gradients_ = supply_.columns();
  Tile query_product_gradients_ = supply_.columns();
  Tile key_product_gradients_ = supply_.columns();

  // Of a value head.
  Tile output_gradients_ = supply_.value_rows();
  Tile update_gradients_ = supply_.value_rows();  // Y
  Tile update_columns_ = supply_.columns();
  Tile decay_terms_ = supply_.columns();  // D ∘ dD, below the diagonal.
  PerToken recall_factors_{};             // -e ∘ b

  // Free between steps.
  Tile columns_ = supply_.columns();
  Tile state_product_ = supply_.columns();
};

void differentiate_rule(const kernel::DeltaRuleBackward& call, const kernel::CpuDeltaWorkspace& workspace,
                        Range document, int64_t key_head) {
  Derivative derivative(call, workspace, document, key_head);
  derivative.recompute();
  derivative.walk_back();
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(apply_rule);
HWY_EXPORT(differentiate_rule);

void run(ThreadPool& pool, const kernel::DeltaRule& call) {
  const std::vector<Range> documents = documents_of(call.inputs.offsets, call.output.rows);
  const int64_t key_heads = call.inputs.heads.key_heads;
  for_each_task(pool, std::ssize(documents) * key_heads, [&](int64_t task) {
    HWY_DYNAMIC_DISPATCH(apply_rule)(call, documents[task / key_heads], task % key_heads);
  });
}

void run(ThreadPool& pool, const kernel::DeltaRuleBackward& call) {
  const int64_t tokens = call.output_gradient.rows;
  const std::vector<Range> documents = documents_of(call.inputs.offsets, tokens);
  const int64_t key_heads = call.inputs.heads.key_heads;
  kernel::DeltaCarver carver(call.inputs.heads, tokens, call.workspace);
  const kernel::CpuDeltaWorkspace workspace(carver, call.inputs.heads);
  for_each_task(pool, std::ssize(documents) * key_heads, [&](int64_t task) {
    HWY_DYNAMIC_DISPATCH(differentiate_rule)(call, workspace, documents[task / key_heads], task % key_heads);
  });
  if (call.log_rate_gradient.present())
    run(pool, kernel::ColumnSum{workspace.log_rate_terms, call.log_rate_gradient});
  if (call.step_bias_gradient.present())
    run(pool, kernel::ColumnSum{workspace.step_bias_terms, call.step_bias_gradient});
}

}  // namespace troupe::cpu
#endif
