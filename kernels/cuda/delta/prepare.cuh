// The first kernel of both passes: all that a chunk can find without the state. The letters here and in this
// folder's other kernels are those of kernels/delta_chunks.hpp.
#pragma once

#include "kernels/cuda/delta/tiles.cuh"
#include "kernels/cuda/functions.cuh"
#include "kernels/cuda/reductions.cuh"

namespace troupe::cuda::delta {

// What every kernel works on.
struct Operands {
  __device__ int key_tiles() const { return static_cast<int>(ceil_div(inputs.heads.key_size, side)); }
  constexpr int value_tiles() const { return static_cast<int>(ceil_div(inputs.heads.value_size, side)); }

  __device__ Part keys_in(const View& view, const Chunk& chunk, int key_head, int tile) const {
    return head_part(view, chunk, key_head, inputs.heads.key_size, tile);
  }
  __device__ Part values_in(const View& view, const Chunk& chunk, int value_head, int tile) const {
    return head_part(view, chunk, value_head, inputs.heads.value_size, tile);
  }

  // A tile of the state that starts at `row`.
  __device__ Part state_in(const View& view, int64_t row, int key_tile, int value_tile) const {
    return {view, row + key_tile * side, value_tile * side,
            static_cast<int>(inputs.heads.key_size) - key_tile * side,
            static_cast<int>(inputs.heads.value_size) - value_tile * side};
  }

  // Starts to fill key_tiles() tiles from each of the two.
  template <class T>
  __device__ __forceinline__ void start_loading(const View& query, const View& key, const Chunk& chunk,
                                                int key_head, Tile<T> queries, Tile<T> keys) const {
    TROUPE_KEEP_LOOP
    for (int tile = 0; tile < key_tiles(); ++tile) {
      (queries + tile).start_loading(keys_in(query, chunk, key_head, tile));
      (keys + tile).start_loading(keys_in(key, chunk, key_head, tile));
    }
  }

  kernel::DeltaInputs inputs;
  kernel::GpuDeltaWorkspace workspace;
};

// One token's part of GpuDeltaWorkspace::gates.
struct alignas(16) Gates {
  // A row past the chunk's end changes nothing.
  __device__ static Gates of(const Operands& operands, const Chunk& chunk, int value_head, int row) {
    if (row >= chunk.count) return {1, 0, 0, 0};
    return *reinterpret_cast<const Gates*>(
        at<float>(operands.workspace.gates, chunk.begin + row, 4 * value_head));
  }

  float decay;       // exp(g)
  float strength;    // b
  float from_start;  // e
  float to_end;      // r
};

// g, and its slope in the step.
struct LogDecay {
  template <class T>
  __device__ __forceinline__ static LogDecay of(const kernel::DeltaInputs& inputs, int token,
                                                int value_head) {
    const float rate = expf(read<T>(inputs.log_rate, 0, value_head));
    const float step = read<T>(inputs.step, token, value_head) + read<T>(inputs.step_bias, 0, value_head);
    return {-rate * (fmaxf(step, 0) + log1pf(expf(-fabsf(step)))), -rate * Sigmoid::value(step)};
  }

  float value;
  float slope;
};

// Gives each row of a head's tiles this length, and keeps its factor. Four threads share a row.
template <class T>
__device__ __forceinline__ void normalise(const Operands& operands, const Chunk& chunk, Tile<T> tiles,
                                          float length, int norm_col) {
  constexpr int team = threads / side;
  const int row = static_cast<int>(threadIdx.x / team);
  const int first = static_cast<int>(threadIdx.x % team);
  const auto size = static_cast<int>(operands.inputs.heads.key_size);
  float sum = 0;
  for (int col = first; col < size; col += team) {
    const float value = (tiles + col / side)(row, col % side);
    sum += value * value;
  }
  const float factor = length / sqrtf(reduce_in_warp(sum, team, Sum{}) + kernel::delta_epsilon);
  for (int col = first; col < size; col += team) {
    const Tile<T> tile = tiles + col / side;
    *tile.address_of(row, col % side) = static_cast<T>(factor * tile(row, col % side));
  }
  if (first == 0 && row < chunk.count)
    *at<float>(operands.workspace.norms, chunk.begin + row, norm_col) = factor;
}

// A warp finds one value head's gates, T and P, with a column in each lane. T is D times the inverse that
// there would be without decay. `gates` is the warp's own.
template <class T>
__device__ __forceinline__ void prepare_value_head(const Operands& operands, const Chunk& chunk, int head,
                                                   Tile<float> query_products, Tile<float> key_products,
                                                   float2* gates) {
  const kernel::GpuDeltaWorkspace& workspace = operands.workspace;
  const int token = chunk.begin + lane();
  Gates own{1, 0, 1, 0};
  if (lane() < chunk.count) {
    own.decay = expf(LogDecay::of<T>(operands.inputs, token, head).value);
    own.strength = Sigmoid::value(read<T>(operands.inputs.strength, token, head));
  }
  __syncwarp();
  gates[lane()] = {own.decay, own.strength};
  __syncwarp();
  float inverse[side];
  float decay = 0;
  TROUPE_UNROLL
  for (int i = 0; i < side; ++i) {
    if (i >= chunk.count) break;
    float sum = 0;
    TROUPE_UNROLL
    for (int j = 0; j < i; ++j) sum += key_products(i, j) * inverse[j];
    const float2 gate = gates[i];
    inverse[i] = i == lane() ? 1 : -gate.y * sum;
    decay = i == lane() ? 1 : decay * gate.x;
    if (i <= lane()) own.from_start *= gate.x;
    write<T>(decay * inverse[i], workspace.inverses, chunk.begin + i, head * side + lane());
    write<T>(decay * query_products(i, lane()), workspace.scores, chunk.begin + i, head * side + lane());
  }
  own.to_end = decay;
  if (lane() < chunk.count) *reinterpret_cast<Gates*>(at<float>(workspace.gates, token, 4 * head)) = own;
}

template <class T>
constexpr size_t prepare_bytes = 2 * most_key_tiles* Tile<T>::bytes + 2 * Tile<float>::bytes +
                                 threads * sizeof(float2);

// A block for each chunk slot and key head.
template <class T>
__global__ void __launch_bounds__(threads, 1) prepare_chunks(const TROUPE_IN_PLACE Operands operands) {
  const auto& [inputs, workspace] = operands;
  const auto key_head = static_cast<int>(blockIdx.x % inputs.heads.key_heads);
  const Chunk chunk = chunk_in_slot(inputs.offsets, static_cast<int>(blockIdx.x / inputs.heads.key_heads));
  if (chunk.count <= 0) return;
  const Tile<T> queries{0};
  const Tile<T> keys = queries + most_key_tiles;
  const Tile<float> products{(keys + most_key_tiles).start};

  operands.start_loading(inputs.query, inputs.key, chunk, key_head, queries, keys);
  finish_loading();
  normalise(operands, chunk, queries, 1 / sqrtf(static_cast<float>(inputs.heads.key_size)), 2 * key_head);
  normalise(operands, chunk, keys, 1, 2 * key_head + 1);
  __syncthreads();
  Sums<T> query_products{};
  Sums<T> key_products{};
  TROUPE_KEEP_LOOP
  for (int tile = 0; tile < operands.key_tiles(); ++tile) {
    (queries + tile).store(operands.keys_in(workspace.queries, chunk, key_head, tile));
    (keys + tile).store(operands.keys_in(workspace.keys, chunk, key_head, tile));
    query_products.add_product(queries + tile, transposed(keys + tile));
    key_products.add_product(keys + tile, transposed(keys + tile));
  }
  query_products.place(products);
  key_products.place(products + 1);
  __syncthreads();

  float2* gates = reinterpret_cast<float2*>((products + 2).address_of(0, 0)) + warp() * warp_size;
  const auto group = static_cast<int>(inputs.heads.group_size());
  TROUPE_KEEP_LOOP
  for (int member = warp(); member < group; member += warps)
    prepare_value_head<T>(operands, chunk, key_head * group + member, products, products + 1, gates);
}

}  // namespace troupe::cuda::delta
