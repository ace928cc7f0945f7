// The delta rule in chunks, as both back ends compute it, and the layout of its workspace.
//
// Chunks are counted from a document's start. Within one, a token is a row, S is the state before the chunk,
// and "∘" multiplies elements, or each row by its number. A decay is a product of exp(g), never a quotient:
//   D[i, j] from token j to token i, and zero for j > i;   e[i] from S to token i;   r[j] from j to the end
//   T = (I + b ∘ D ∘ KKᵀ below the diagonal)⁻¹     the inverse
//   P = D ∘ QKᵀ                                    the scores
//   U = T (b ∘ (V - e ∘ KS))                       the updates
//   O = e ∘ QS + PU
//   S' = e[last] S + Kᵀ (r ∘ U)
// Backward walks the chunks in reverse, with Y as the whole gradient of U:
//   Y = Tᵀ (Pᵀ dO + r ∘ K dS')                     dV = b ∘ Y
//   dS = e[last] dS' + Qᵀ (e ∘ dO) - Kᵀ (e ∘ dV)
//   d(QKᵀ) = D ∘ dO Uᵀ                             d(KKᵀ) = -b ∘ D ∘ Y Uᵀ below the diagonal
// The gradient of a token's g is the sum, over the decays that span it, of each one times its own gradient.
// Differences of running sums would give the same, but lose all of it where the decay is strong.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/delta.hpp"

namespace troupe::kernel {

// Twice as many would double the work within chunks, and a GPU's f32 tiles would not fit SM75.
constexpr int delta_chunk_size = 32;

// The first of the key_size rows that keep a head's state before `token`, which starts a chunk but not a
// document. Such tokens are at least a chunk apart.
constexpr int64_t delta_state_row(const DeltaHeads& heads, int64_t token, int64_t value_head) {
  return ((token / delta_chunk_size - 1) * heads.value_heads + value_head) * heads.key_size;
}

// Hands out matrices whose rows start on 16 bytes. Without memory, it only counts them.
class DeltaCarver {
 public:
  DeltaCarver(const DeltaHeads& heads, int64_t tokens, const View& memory)
      : heads_(heads),
        tokens_(tokens),
        start_(memory.present()
                   ? memory.as<std::byte>() + -reinterpret_cast<uintptr_t>(memory.data) % alignment
                   : nullptr) {}

  View per_token(int64_t cols, DType dtype) { return take(tokens_, cols, dtype); }
  View states(DType dtype) {
    return take(tokens_ / delta_chunk_size * heads_.value_heads * heads_.key_size, heads_.value_size, dtype);
  }

  int64_t floats() const { return (bytes_ + alignment) / troupe::size_of(DType::f32); }

 private:
  static constexpr int64_t alignment = 16;

  View take(int64_t rows, int64_t cols, DType dtype) {
    const int64_t row_bytes = round_up(cols * troupe::size_of(dtype), alignment);
    const View view{start_ != nullptr ? start_ + bytes_ : nullptr, dtype, rows, cols,
                    row_bytes / troupe::size_of(dtype)};
    bytes_ += rows * row_bytes;
    return view;
  }

  DeltaHeads heads_;
  int64_t tokens_;
  std::byte* start_;
  int64_t bytes_ = 0;
};

// Only backward has one. All of it is f32.
struct CpuDeltaWorkspace {
  CpuDeltaWorkspace(DeltaCarver& carver, const DeltaHeads& heads)
      : updates(carver.per_token(heads.value_heads * heads.value_size, DType::f32)),
        states(carver.states(DType::f32)),
        log_rate_terms(carver.per_token(heads.value_heads, DType::f32)),
        step_bias_terms(carver.per_token(heads.value_heads, DType::f32)) {}

  View updates;
  View states;
  View log_rate_terms;  // Each token's term of that gradient.
  View step_bias_terms;
};

struct GpuDeltaWorkspace {
  GpuDeltaWorkspace(DeltaCarver& carver, const DeltaHeads& heads, DType dtype, bool backward)
      : gates(carver.per_token(4 * heads.value_heads, DType::f32)),
        norms(carver.per_token(2 * heads.key_heads, DType::f32)),
        queries(carver.per_token(heads.key_heads * heads.key_size, dtype)),
        keys(carver.per_token(queries.cols, dtype)),
        inverses(carver.per_token(heads.value_heads * delta_chunk_size, dtype)),
        scores(carver.per_token(inverses.cols, dtype)) {
    if (!backward) return;
    updates = carver.per_token(heads.value_heads * heads.value_size, dtype);
    update_gradients = carver.per_token(updates.cols, dtype);
    states = carver.states(dtype);
    state_gradients = carver.states(dtype);
    log_rate_terms = carver.per_token(heads.value_heads, DType::f32);
    step_bias_terms = carver.per_token(heads.value_heads, DType::f32);
  }

  View gates;  // exp(g), b, e and r of each value head.
  View norms;  // What each key head's query and key were multiplied by.
  View queries;
  View keys;
  View inverses;
  View scores;
  View updates;
  View update_gradients;
  View states;
  View state_gradients;
  View log_rate_terms;
  View step_bias_terms;
};

// The floats that serve either back end. They are linear in the tokens, however those form documents.
inline int64_t delta_workspace_size(const DeltaHeads& heads, int64_t tokens, DType dtype, bool backward) {
  DeltaCarver on_cpu(heads, tokens, {});
  DeltaCarver on_gpu(heads, tokens, {});
  [[maybe_unused]] const CpuDeltaWorkspace cpu(on_cpu, heads);
  [[maybe_unused]] const GpuDeltaWorkspace gpu(on_gpu, heads, dtype, backward);
  return std::max(backward ? on_cpu.floats() : 0, on_gpu.floats());
}

}  // namespace troupe::kernel
