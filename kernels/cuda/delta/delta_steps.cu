// The delta rule token by token. A state's columns do not meet, so a block takes 32 columns of one value head
// through one document, and keeps them in its registers. A team of neighbouring threads shares a column.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/delta/prepare.cuh"

namespace troupe::cuda {
namespace delta {
namespace {

constexpr int column_team = threads / side;
constexpr int own_rows = kernel::largest_delta_key_size / column_team;
constexpr int tokens_at_once = 2 * warps;

// What the block needs of one token. The key and the query are normalised, and end in zeros.
struct StagedToken {
  float key[kernel::largest_delta_key_size];
  float query[kernel::largest_delta_key_size];
  float value[side];
  float decay;
  float strength;
};

// A warp calls it.
__device__ __forceinline__ void stage_head(const View& view, int token, int key_head, int size, float length,
                                           float* staged) {
  float sum = 0;
  TROUPE_KEEP_LOOP
  for (int i = lane(); i < kernel::largest_delta_key_size; i += warp_size) {
    const float value = i < size ? read<float>(view, token, key_head * size + i) : 0;
    staged[i] = value;
    sum += value * value;
  }
  const float factor = length / sqrtf(reduce_in_warp(sum, warp_size, Sum{}) + kernel::delta_epsilon);
  TROUPE_KEEP_LOOP
  for (int i = lane(); i < size; i += warp_size) staged[i] *= factor;
}

// A warp calls it.
__device__ __forceinline__ void stage_token(const kernel::DeltaInputs& inputs, int token, int head,
                                            int first_col, StagedToken& staged) {
  const kernel::DeltaHeads& heads = inputs.heads;
  const int key_head = head / static_cast<int>(heads.group_size());
  const auto size = static_cast<int>(heads.key_size);
  stage_head(inputs.key, token, key_head, size, 1, staged.key);
  stage_head(inputs.query, token, key_head, size, 1 / sqrtf(static_cast<float>(size)), staged.query);
  const int col = first_col + lane();
  staged.value[lane()] =
      col < heads.value_size ? read<float>(inputs.value, token, head * heads.value_size + col) : 0;
  if (lane() != 0) return;
  staged.decay = expf(LogDecay::of<float>(inputs, token, head).value);
  staged.strength = Sigmoid::value(read<float>(inputs.strength, token, head));
}

// Takes the thread's rows of a column past the token, and returns the column's output.
__device__ __forceinline__ float step_column(const StagedToken& token, int member, float (&state)[own_rows]) {
  float recalled = 0;
  TROUPE_UNROLL
  for (int i = 0; i < own_rows; ++i) {
    state[i] *= token.decay;
    recalled += state[i] * token.key[i * column_team + member];
  }
  const float update = token.strength * (token.value[threadIdx.x / column_team] -
                                         reduce_in_warp(recalled, column_team, Sum{}));
  float output = 0;
  TROUPE_UNROLL
  for (int i = 0; i < own_rows; ++i) {
    state[i] += token.key[i * column_team + member] * update;
    output += state[i] * token.query[i * column_team + member];
  }
  return reduce_in_warp(output, column_team, Sum{});
}

__global__ void __launch_bounds__(threads, 1)
    step_states(const TROUPE_IN_PLACE kernel::DeltaSteps call, int value_tiles) {
  const kernel::DeltaHeads& heads = call.inputs.heads;
  const auto value_heads = static_cast<int>(heads.value_heads);
  const auto value_size = static_cast<int>(heads.value_size);
  const auto block = static_cast<int>(blockIdx.x);
  const int index = block / value_tiles / value_heads;
  const int head = block / value_tiles % value_heads;
  const int first_col = block % value_tiles * side;
  const int col = first_col + static_cast<int>(threadIdx.x / column_team);
  const auto member = static_cast<int>(threadIdx.x % column_team);
  const int rows = col < value_size ? static_cast<int>(heads.key_size) : 0;
  const Tokens document = document_at(call.documents.offsets, index);
  const int32_t* slots = call.documents.slots.row<int32_t>(index);
  const auto first_element = [&](int64_t slot) {
    return ((slot * value_heads + head) * heads.key_size + member) * value_size + col;
  };

  float state[own_rows] = {};
  if (slots[0] >= 0) {
    const int64_t first = first_element(slots[0]);
    TROUPE_UNROLL
    for (int i = 0; i < own_rows; ++i)
      if (i * column_team + member < rows)
        state[i] = call.states.as<float>()[first + i * column_team * value_size];
  }
  auto* staged = shared_memory<StagedToken>();
  for (int first = document.begin; first < document.end; first += tokens_at_once) {
    const int count = std::min(document.end - first, int{tokens_at_once});
    TROUPE_KEEP_LOOP
    for (int i = warp(); i < count; i += warps)
      stage_token(call.inputs, first + i, head, first_col, staged[i]);
    __syncthreads();
    TROUPE_KEEP_LOOP
    for (int i = 0; i < count; ++i) {
      const float output = step_column(staged[i], member, state);
      if (member == 0 && rows > 0) write<float>(output, call.output, first + i, head * value_size + col);
    }
    __syncthreads();
  }
  const int64_t first = first_element(slots[1]);
  TROUPE_UNROLL
  for (int i = 0; i < own_rows; ++i)
    if (i * column_team + member < rows)
      call.states.as<float>()[first + i * column_team * value_size] = state[i];
}

}  // namespace
}  // namespace delta

void run(const Queue& queue, const kernel::DeltaSteps& call) {
  const kernel::DeltaHeads& heads = call.inputs.heads;
  const auto value_tiles = static_cast<int>(ceil_div(heads.value_size, delta::side));
  launch(queue, delta::step_states,
         {call.documents.slots.rows * heads.value_heads * value_tiles, delta::threads,
          delta::tokens_at_once * sizeof(delta::StagedToken)},
         call, value_tiles);
}

}  // namespace troupe::cuda
