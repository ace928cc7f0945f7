// Backward's last kernel. With S, dS', U and Y at hand, chunks no longer depend on each other: a block finds
// the gradients of one chunk's queries, keys and gates, for one key head.
#pragma once

#include "kernels/cuda/delta/prepare.cuh"

namespace troupe::cuda::delta {

// A sum along each row of a tile. Eight threads have a part of each.
struct RowSums {
  static constexpr int parts = 8;
  static constexpr int table_size = parts * side;

  __device__ __forceinline__ void place(float* table) const {
    float* own = table + (warp() % 2 * 4 + lane() % 4) * side;
    own[Sums<float>::row_of(0)] = of_row[0];
    own[Sums<float>::row_of(1)] = of_row[1];
  }

  __device__ static float total(const float* table, int row) {
    float sum = 0;
    for (int part = 0; part < parts; ++part) sum += table[part * side + row];
    return sum;
  }

  float of_row[2];
};

template <class T>
class ChunkGradients {
 public:
  static constexpr int tiles = 2 * most_key_tiles + 2;
  static constexpr size_t bytes =
      tiles * Tile<T>::bytes + 2 * Tile<float>::bytes + 4 * RowSums::table_size * sizeof(float);

  __device__ ChunkGradients(const Operands& operands, const kernel::DeltaRuleBackward& call,
                            const Chunk& chunk, int key_head)
      : operands_(operands), call_(call), chunk_(chunk), key_head_(key_head) {}

  __device__ __forceinline__ void run() {
    load_queries_and_keys();
    TROUPE_KEEP_LOOP
    for (int tile = 0; tile < operands_.key_tiles(); ++tile) {
      query_products_.add_product(queries_ + tile, transposed(keys_ + tile));
      key_products_.add_product(keys_ + tile, transposed(keys_ + tile));
    }
    const auto group = static_cast<int>(operands_.inputs.heads.group_size());
    TROUPE_KEEP_LOOP
    for (int member = 0; member < group; ++member) add_value_head(key_head_ * group + member);
    finish();
  }

 private:
  // What the tiles of one value head add up to.
  struct HeadSums {
    Sums<T> of_scores;   // dO Uᵀ
    Sums<T> of_updates;  // Y Uᵀ
    // Each decay times its own gradient, but `whole` still lacks its decay.
    RowSums from_start;
    RowSums to_end;
    RowSums whole;
  };

  __device__ float* table(int index) const {
    return (decays_ + 2).address_of(0, 0) + index * RowSums::table_size;
  }

  __device__ __forceinline__ void load_queries_and_keys() const {
    operands_.start_loading(operands_.workspace.queries, operands_.workspace.keys, chunk_, key_head_,
                            queries_, keys_);
    finish_loading();
  }

  __device__ __forceinline__ void add_value_head(int head) {
    if (warp() == 0) find_decays(head);
    const Gates gates[] = {Gates::of(operands_, chunk_, head, Sums<T>::row_of(0)),
                           Gates::of(operands_, chunk_, head, Sums<T>::row_of(1))};
    HeadSums sums{};
    TROUPE_KEEP_LOOP
    for (int tile = 0; tile < operands_.key_tiles(); ++tile) add_state_products(head, tile, gates, sums);

    Sums<T> terms;  // D ∘ dD
    RowSums diagonal{};
    terms.for_each([&](int i, int which, int row, int col) {
      const float of_queries = decays_(row, col) * sums.of_scores[i];
      const float of_keys = row == col ? 0 : -gates[which].strength * decays_(row, col) * sums.of_updates[i];
      if (row == col) diagonal.of_row[which] = sums.of_updates[i];
      query_product_gradients_[i] += of_queries;
      key_product_gradients_[i] += of_keys;
      terms[i] = of_queries * query_products_[i] + of_keys * key_products_[i];
    });
    terms.place(decay_terms_);
    sums.from_start.place(table(0));
    sums.to_end.place(table(1));
    sums.whole.place(table(2));
    diagonal.place(table(3));
    __syncthreads();
    if (warp() == 0) differentiate_gates(head);
  }

  // By one warp, with a column in each lane.
  __device__ __forceinline__ void find_decays(int head) const {
    float* own = decays_.address_of(lane(), side);  // In the row's padding.
    *own = Gates::of(operands_, chunk_, head, lane()).decay;
    __syncwarp();
    float decay = 0;
    TROUPE_KEEP_LOOP
    for (int row = 0; row < side; ++row) {
      decay = row == lane() ? 1 : decay * decays_(row, side);
      *decays_.address_of(row, lane()) = decay;
    }
  }

  // What reaches one tile of the queries and keys through S and S'. The first also sums what needs no state.
  __device__ __forceinline__ void add_state_products(int head, int tile, const Gates (&gates)[2],
                                                     HeadSums& sums) {
    const kernel::GpuDeltaWorkspace& workspace = operands_.workspace;
    const Tile<T> query{0};
    const Tile<T> key = query + 1;
    const Tile<T> incoming = query + 2;
    const Tile<T> updates = query + 3;
    const Tile<T> update_gradients = query + 4;
    const Tile<T> state = query + 5;
    const Tile<T> state_gradient = query + 6;
    const auto state_before = [&](const View& states, int token, int slice) {
      return operands_.state_in(states, kernel::delta_state_row(operands_.inputs.heads, token, head), tile,
                                slice);
    };
    Sums<T> of_queries{};  // dO Sᵀ
    Sums<T> of_recall{};   // Y Sᵀ
    Sums<T> of_writes{};   // U dS'ᵀ
    TROUPE_KEEP_LOOP
    for (int slice = 0; slice < operands_.value_tiles(); ++slice) {
      __syncthreads();
      if (slice == 0) {
        query.start_loading(operands_.keys_in(workspace.queries, chunk_, key_head_, tile));
        key.start_loading(operands_.keys_in(workspace.keys, chunk_, key_head_, tile));
      }
      incoming.start_loading(operands_.values_in(call_.output_gradient, chunk_, head, slice));
      updates.start_loading(operands_.values_in(workspace.updates, chunk_, head, slice));
      update_gradients.start_loading(operands_.values_in(workspace.update_gradients, chunk_, head, slice));
      if (chunk_.has_earlier()) state.start_loading(state_before(workspace.states, chunk_.begin, slice));
      if (chunk_.has_later())
        state_gradient.start_loading(state_before(workspace.state_gradients, chunk_.begin + side, slice));
      finish_loading();
      if (tile == 0) {
        sums.of_scores.add_product(incoming, transposed(updates));
        sums.of_updates.add_product(update_gradients, transposed(updates));
      }
      if (chunk_.has_earlier()) {
        of_queries.add_product(incoming, transposed(state));
        of_recall.add_product(update_gradients, transposed(state));
      }
      if (chunk_.has_later()) of_writes.add_product(updates, transposed(state_gradient));
      if (!chunk_.has_earlier() || !chunk_.has_later()) continue;
      Sums<T>::for_each([&](int, int which, int row, int col) {
        sums.whole.of_row[which] += state(row, col) * state_gradient(row, col);
      });
    }
    Sums<T>::for_each([&](int i, int which, int row, int col) {
      const float by_output = gates[which].from_start * of_queries[i];
      const float by_recall = -gates[which].from_start * gates[which].strength * of_recall[i];
      const float by_write = gates[which].to_end * of_writes[i];
      // Registers cannot be indexed by a variable.
      TROUPE_UNROLL
      for (int each = 0; each < most_key_tiles; ++each) {
        query_gradients_[each][i] += each == tile ? by_output : 0;
        key_gradients_[each][i] += each == tile ? by_recall + by_write : 0;
      }
      sums.from_start.of_row[which] += by_output * query(row, col) + by_recall * key(row, col);
      sums.to_end.of_row[which] += by_write * key(row, col);
    });
  }

  // By one warp, with a token in each lane.
  __device__ __forceinline__ void differentiate_gates(int head) const {
    // Each element becomes the sum over the decays from its column's token that end at its row or later.
    float sum = RowSums::total(table(1), lane());
    TROUPE_KEEP_LOOP
    for (int row = side - 1; row >= 0; --row) sum = *decay_terms_.address_of(row, lane()) += sum;
    *decay_terms_.address_of(lane(), side) = RowSums::total(table(0), lane());  // In the row's padding.
    __syncwarp();
    float gradient = reduce_in_warp(RowSums::total(table(2), lane()), warp_size, Sum{}) *
                     Gates::of(operands_, chunk_, head, chunk_.count - 1).from_start;
    if (lane() < chunk_.count) {
      TROUPE_KEEP_LOOP
      for (int other = 0; other < side; ++other)
        gradient += other < lane() ? decay_terms_(lane(), other) : decay_terms_(other, side);
      const int token = chunk_.begin + lane();
      const LogDecay log_decay = LogDecay::of<T>(operands_.inputs, token, head);
      *at<float>(operands_.workspace.log_rate_terms, token, head) = gradient * log_decay.value;
      *at<float>(operands_.workspace.step_bias_terms, token, head) = gradient * log_decay.slope;
      write<T>(gradient * log_decay.slope, call_.step_gradient, token, head);
      const float strength = Gates::of(operands_, chunk_, head, lane()).strength;
      write<T>((1 - strength) * RowSums::total(table(3), lane()), call_.strength_gradient, token, head);
    }
  }

  // Adds what comes through QKᵀ and KKᵀ, and goes back through the norms.
  __device__ __forceinline__ void finish() {
    const Tile<T> of_queries = keys_ + most_key_tiles;
    const Tile<T> of_keys = of_queries + 1;
    query_product_gradients_.place(of_queries);
    key_product_gradients_.place(of_keys);
    load_queries_and_keys();
    RowSums along_queries{};
    RowSums along_keys{};
    TROUPE_UNROLL
    for (int tile = 0; tile < most_key_tiles; ++tile) {
      if (tile >= operands_.key_tiles()) break;
      query_gradients_[tile].add_product(of_queries, keys_ + tile);
      key_gradients_[tile].add_product(transposed(of_queries), queries_ + tile);
      key_gradients_[tile].add_product(of_keys, keys_ + tile);
      key_gradients_[tile].add_product(transposed(of_keys), keys_ + tile);
      Sums<T>::for_each([&](int i, int which, int row, int col) {
        along_queries.of_row[which] += query_gradients_[tile][i] * (queries_ + tile)(row, col);
        along_keys.of_row[which] += key_gradients_[tile][i] * (keys_ + tile)(row, col);
      });
    }
    along_queries.place(table(0));
    along_keys.place(table(1));
    __syncthreads();
    differentiate_norm(query_gradients_, queries_, 0, static_cast<float>(operands_.inputs.heads.key_size),
                       call_.query_gradient);
    differentiate_norm(key_gradients_, keys_, 1, 1, call_.key_gradient);
  }

  // `kind` is 0 for queries and 1 for keys. The normalised rows have the length 1 / sqrt(shrinkage). The
  // results take their place.
  __device__ __forceinline__ void differentiate_norm(Sums<T> (&gradients)[most_key_tiles], Tile<T> normalised,
                                                     int kind, float shrinkage, const View& result) const {
    float along[2];
    float norms[2];
    TROUPE_UNROLL
    for (int which = 0; which < 2; ++which) {
      const int row = Sums<T>::row_of(which);
      along[which] = shrinkage * RowSums::total(table(kind), row);
      norms[which] = row < chunk_.count
                         ? *at<float>(operands_.workspace.norms, chunk_.begin + row, 2 * key_head_ + kind)
                         : 0;
    }
    TROUPE_UNROLL
    for (int tile = 0; tile < most_key_tiles; ++tile) {
      if (tile >= operands_.key_tiles()) break;
      Sums<T>::for_each([&](int i, int which, int row, int col) {
        gradients[tile][i] =
            norms[which] * (gradients[tile][i] - along[which] * (normalised + tile)(row, col));
      });
      gradients[tile].place(normalised + tile);
    }
    __syncthreads();
    TROUPE_KEEP_LOOP
    for (int tile = 0; tile < operands_.key_tiles(); ++tile)
      (normalised + tile).store(operands_.keys_in(result, chunk_, key_head_, tile));
  }

  const Operands& operands_;
  const kernel::DeltaRuleBackward& call_;
  Chunk chunk_;
  int key_head_;

  // add_state_products() uses the memory of these two in between.
  Tile<T> queries_{0};
  Tile<T> keys_ = queries_ + most_key_tiles;
  Tile<float> decays_{tiles * Tile<T>::bytes};  // D
  Tile<float> decay_terms_ = decays_ + 1;

  Sums<T> query_products_{};
  Sums<T> key_products_{};
  Sums<T> query_product_gradients_{};
  Sums<T> key_product_gradients_{};
  Sums<T> query_gradients_[most_key_tiles] = {};
  Sums<T> key_gradients_[most_key_tiles] = {};
};

// A block for each chunk slot and key head.
template <class T>
__global__ void __launch_bounds__(threads, 1)
    differentiate_chunks(const TROUPE_IN_PLACE Operands operands,
                         const TROUPE_IN_PLACE kernel::DeltaRuleBackward call) {
  const int64_t key_heads = operands.inputs.heads.key_heads;
  const Chunk chunk = chunk_in_slot(operands.inputs.offsets, static_cast<int>(blockIdx.x / key_heads));
  if (chunk.count > 0)
    ChunkGradients<T>(operands, call, chunk, static_cast<int>(blockIdx.x % key_heads)).run();
}

}  // namespace troupe::cuda::delta
