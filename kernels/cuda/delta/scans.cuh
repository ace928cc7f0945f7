// The two kernels that carry a state from chunk to chunk. A state's columns do not meet, so a block takes one
// tile's width of one value head through one document, and keeps that in its registers.
#pragma once

#include "kernels/cuda/delta/prepare.cuh"

namespace troupe::cuda::delta {

// In f32, these fill SM75's 64 KiB.
template <class T>
constexpr size_t scan_bytes = (3 * most_key_tiles + 2) * Tile<T>::bytes;

inline int64_t scan_blocks(const Operands& operands) {
  return (operands.inputs.offsets.rows - 1) * operands.inputs.heads.value_heads * operands.value_tiles();
}

// What the two directions share.
template <class T>
struct Scan {
  __device__ explicit Scan(const Operands& all)
      : operands(all),
        value_tile(static_cast<int>(blockIdx.x % all.value_tiles())),
        head(static_cast<int>(blockIdx.x / all.value_tiles() % all.inputs.heads.value_heads)),
        key_head(head / static_cast<int>(all.inputs.heads.group_size())),
        document(document_at(all.inputs.offsets, static_cast<int>(blockIdx.x / all.value_tiles() /
                                                                  all.inputs.heads.value_heads))) {}

  __device__ int chunks() const { return (document.count() + side - 1) / side; }
  __device__ Part values_in(const View& view, const Chunk& chunk) const {
    return operands.values_in(view, chunk, head, value_tile);
  }

  // visit(tile, the state's part in it)
  template <class Visitor>
  __device__ __forceinline__ void for_each_state_tile(Visitor visit) {
    TROUPE_UNROLL
    for (int tile = 0; tile < most_key_tiles; ++tile)
      if (tile < operands.key_tiles()) visit(tile, state[tile]);
  }

  // Brings the chunk and the state into shared memory, and returns the block's columns of `values`.
  __device__ __forceinline__ Sums<T> begin(const Chunk& chunk, const View& values) {
    const kernel::GpuDeltaWorkspace& workspace = operands.workspace;
    __syncthreads();
    operands.start_loading(workspace.queries, workspace.keys, chunk, key_head, queries, keys);
    inverse.start_loading(head_part(workspace.inverses, chunk, head, side));
    scores.start_loading(head_part(workspace.scores, chunk, head, side));
    const Sums<T> loaded = Sums<T>::load(values_in(values, chunk));
    upper = Gates::of(operands, chunk, head, Sums<T>::row_of(0));
    lower = Gates::of(operands, chunk, head, Sums<T>::row_of(1));
    whole_decay = Gates::of(operands, chunk, head, chunk.count - 1).from_start;
    for_each_state_tile([&](int tile, const Sums<T>& part) { part.place(work + tile); });
    finish_loading();
    return loaded;
  }

  // The queries or the keys, times the state.
  __device__ __forceinline__ Sums<T> times_state(Tile<T> rows) const {
    Sums<T> sums{};
    TROUPE_KEEP_LOOP
    for (int tile = 0; tile < operands.key_tiles(); ++tile) sums.add_product(rows + tile, work + tile);
    return sums;
  }

  // As the state before `token`.
  __device__ __forceinline__ void keep_state(const View& states, int token) const {
    const int64_t row = kernel::delta_state_row(operands.inputs.heads, token, head);
    TROUPE_KEEP_LOOP
    for (int tile = 0; tile < operands.key_tiles(); ++tile)
      (work + tile).store(operands.state_in(states, row, tile, value_tile));
  }

  Tile<T> queries{0};
  Tile<T> keys = queries + most_key_tiles;
  Tile<T> inverse = keys + most_key_tiles;
  Tile<T> scores = inverse + 1;
  Tile<T> work = scores + 1;  // The state as a chunk begins, and then four tiles to work in.
  static_assert(most_key_tiles >= 4);

  const Operands& operands;
  int value_tile;
  int head;
  int key_head;
  Tokens document;
  Sums<T> state[most_key_tiles] = {};
  Gates upper{};  // Of the thread's two rows.
  Gates lower{};
  float whole_decay = 0;
};

// Without an output, it leaves U and the states between chunks in the workspace.
template <class T>
__global__ void __launch_bounds__(threads, 1)
    scan_forward(const TROUPE_IN_PLACE Operands operands, const TROUPE_IN_PLACE View output) {
  Scan<T> scan(operands);
  const Tile<T> errors = scan.work;
  const Tile<T> updates = scan.work + 1;
  const Tile<T> decayed_updates = scan.work + 2;
  for (int index = 0; index < scan.chunks(); ++index) {
    const Chunk chunk(scan.document, index);
    Sums<T> error = scan.begin(chunk, operands.inputs.value);
    const Gates upper = scan.upper;
    const Gates lower = scan.lower;
    const Sums<T> recalled = scan.times_state(scan.keys).scaled(upper.from_start, lower.from_start);
    Sums<T> result{};
    if (output.present()) {
      result = scan.times_state(scan.queries).scaled(upper.from_start, lower.from_start);
    } else if (chunk.has_earlier()) {
      scan.keep_state(operands.workspace.states, chunk.begin);
    }
    error.for_each([&](int i, int, int, int) { error[i] -= recalled[i]; });
    __syncthreads();
    error.scaled(upper.strength, lower.strength).place(errors);
    __syncthreads();
    Sums<T> update{};
    update.add_product(scan.inverse, errors);
    update.place(updates);
    update.scaled(upper.to_end, lower.to_end).place(decayed_updates);
    __syncthreads();
    if (output.present()) {
      result.add_product(scan.scores, updates);
      result.store(scan.values_in(output, chunk));
    } else {
      updates.store(scan.values_in(operands.workspace.updates, chunk));
    }
    if (!chunk.has_later()) break;
    scan.for_each_state_tile([&](int tile, Sums<T>& part) {
      part = part.scaled(scan.whole_decay, scan.whole_decay);
      part.add_product(transposed(scan.keys + tile), decayed_updates);
    });
  }
}

// The scan's state is dS. Writes dV, and leaves Y and each dS' in the workspace.
template <class T>
__global__ void __launch_bounds__(threads, 1)
    scan_backward(const TROUPE_IN_PLACE Operands operands, const TROUPE_IN_PLACE View output_gradient,
                  const TROUPE_IN_PLACE View value_gradient) {
  Scan<T> scan(operands);
  const Tile<T> incoming = scan.work;
  const Tile<T> for_queries = scan.work + 1;
  const Tile<T> direct = scan.work + 2;
  const Tile<T> for_keys = scan.work + 3;
  for (int index = scan.chunks() - 1; index >= 0; --index) {
    const Chunk chunk(scan.document, index);
    const Sums<T> gradient = scan.begin(chunk, output_gradient);
    const Gates upper = scan.upper;
    const Gates lower = scan.lower;
    Sums<T> sums{};  // What reaches U other than through later updates of this chunk.
    if (chunk.has_later()) {
      sums = scan.times_state(scan.keys).scaled(upper.to_end, lower.to_end);
      scan.keep_state(operands.workspace.state_gradients, chunk.begin + side);
    }
    __syncthreads();
    gradient.place(incoming);
    gradient.scaled(upper.from_start, lower.from_start).place(for_queries);
    __syncthreads();
    sums.add_product(transposed(scan.scores), incoming);
    sums.place(direct);
    __syncthreads();
    Sums<T> whole{};
    whole.add_product(transposed(scan.inverse), direct);
    whole.store(scan.values_in(operands.workspace.update_gradients, chunk));
    const Sums<T> of_values = whole.scaled(upper.strength, lower.strength);
    of_values.store(scan.values_in(value_gradient, chunk));
    if (!chunk.has_earlier()) break;
    of_values.scaled(-upper.from_start, -lower.from_start).place(for_keys);
    __syncthreads();
    scan.for_each_state_tile([&](int tile, Sums<T>& part) {
      part = part.scaled(scan.whole_decay, scan.whole_decay);
      part.add_product(transposed(scan.queries + tile), for_queries);
      part.add_product(transposed(scan.keys + tile), for_keys);
    });
  }
}

}  // namespace troupe::cuda::delta
