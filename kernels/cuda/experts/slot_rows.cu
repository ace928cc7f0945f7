// What is done to the slots' rows between and after the matmuls: gating them, and summing them by token or by
// expert.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/experts/slots.cuh"
#include "kernels/cuda/functions.cuh"
#include "kernels/cuda/reductions.cuh"

namespace troupe::cuda {
namespace experts {
namespace {

// An expert's function of one gate and one up, and its slopes.
struct Gating {
  float value;
  float by_gate;
  float by_up;
};

template <class Function>
struct TimesUp {
  __device__ static Gating of(float gate, float up) {
    const float opening = Function::value(gate);
    return {opening * up, Function::slope(gate) * up, opening};
  }
};

// A NaN passes the clamps, and a value on a bound keeps its slope.
struct Clamped {
  __device__ static Gating of(float gate, float up) {
    constexpr float bound = 7;
    constexpr float sharpness = 1.702F;
    const float g = gate > bound ? bound : gate;
    const float u = (up > bound ? bound : up < -bound ? -bound : up) + 1;
    const float opening = g * Sigmoid::value(sharpness * g);
    return {u * opening, gate > bound ? 0 : u * Silu::slope(sharpness * g), fabsf(up) > bound ? 0 : opening};
  }
};

// A pack of gates and one of ups, or their gradients.
template <class T>
struct GatesAndUps {
  static constexpr int size = pack_size<T>;

  // `col` and `left` count pairs.
  __device__ __forceinline__ static GatesAndUps read(const View& view, int64_t slot, int64_t col,
                                                     int64_t left, bool alternate) {
    const auto first = fetch<size>(at<T>(view, slot, alternate ? 2 * col : col), alternate ? 2 * left : left);
    const auto second = fetch<size>(at<T>(view, slot, alternate ? 2 * col + size : view.cols / 2 + col),
                                    alternate ? 2 * left - size : left);
    const GatesAndUps stored{widen(first), widen(second)};
    if (!alternate) return stored;
    GatesAndUps pairs;
    TROUPE_UNROLL
    for (int i = 0; i < size; ++i) {
      const Floats<size>& source = i < size / 2 ? stored.gates : stored.ups;
      pairs.gates[i] = source[2 * i % size];
      pairs.ups[i] = source[2 * i % size + 1];
    }
    return pairs;
  }

  __device__ __forceinline__ void write(const View& view, int64_t slot, int64_t col, int64_t left,
                                        bool alternate) const {
    GatesAndUps stored = *this;
    if (alternate) {
      TROUPE_UNROLL
      for (int i = 0; i < size; ++i) {
        Floats<size>& target = i < size / 2 ? stored.gates : stored.ups;
        target[2 * i % size] = gates[i];
        target[2 * i % size + 1] = ups[i];
      }
    }
    store(stored.gates, at<T>(view, slot, alternate ? 2 * col : col), alternate ? 2 * left : left);
    store(stored.ups, at<T>(view, slot, alternate ? 2 * col + size : view.cols / 2 + col),
          alternate ? 2 * left - size : left);
  }

  // visit(i, the gating of pair i)
  template <class Visitor>
  __device__ __forceinline__ void for_each(kernel::ExpertFunction function, Visitor visit) const {
    const auto apply = [&](auto rule) {
      TROUPE_UNROLL
      for (int i = 0; i < size; ++i) visit(i, rule.of(gates[i], ups[i]));
    };
    if (function == kernel::ExpertFunction::silu) return apply(TimesUp<Silu>{});
    if (function == kernel::ExpertFunction::gelu_tanh) return apply(TimesUp<GeluTanh>{});
    apply(Clamped{});
  }

  Floats<size> gates;
  Floats<size> ups;
};

struct Slot {
  int index = 0;
  int token = 0;
  int expert = 0;
  float weight = 0;
  int64_t width = 0;
};

// Deals the slots that are in use to teams. A block goes round whole, so a team may get a slot of no width.
template <class Visitor>
__device__ __forceinline__ void for_each_slot(const kernel::ExpertGate& call, int team, Visitor visit) {
  const auto offset = [&](int expert) { return index_at(call.offsets, expert); };
  const auto count = static_cast<int>(call.weights.cols);
  const int slots = offset(count);
  const auto teams = static_cast<int>(blockDim.x / team);
  for (int first = blockIdx.x * teams; first < slots; first += gridDim.x * teams) {
    Slot slot{first + static_cast<int>(threadIdx.x / team)};
    if (slot.index < slots) {
      slot.token = index_at(call.tokens, slot.index);
      slot.expert = find_expert(count, slot.index, offset);
      slot.weight = load_one(call.weights, slot.token, slot.expert);
      slot.width = call.gate_up.cols / 2;
    }
    visit(slot);
  }
}

// Each thread has several packs for which to look up the weight once.
template <class T>
int gating_team(const View& gate_up) {
  return team_of(gate_up.cols / 2 / (4 * pack_size<T>), 1, block_size);
}

// The blocks are few, since most rows may be idle.
Grid gating_grid(const View& gate_up, int team) {
  return {std::min(ceil_div(gate_up.rows * team, block_size), 16 * multiprocessors), block_size,
          reduction_bytes};
}

template <class T>
__global__ void __launch_bounds__(block_size)
    gate_slots(const TROUPE_IN_PLACE kernel::ExpertGate call, int team) {
  constexpr int size = pack_size<T>;
  const bool alternate = call.function == kernel::ExpertFunction::clamped;
  for_each_slot(call, team, [&](const Slot& slot) {
    for (int64_t col = threadIdx.x % team * size; col < slot.width; col += team * size) {
      const int64_t left = slot.width - col;
      Floats<size> output;
      GatesAndUps<T>::read(call.gate_up, slot.index, col, left, alternate)
          .for_each(call.function, [&](int i, Gating gating) { output[i] = gating.value * slot.weight; });
      store(output, at<T>(call.output, slot.index, col), left);
    }
  });
}

template <class T>
__global__ void __launch_bounds__(block_size)
    differentiate_slot_gates(const TROUPE_IN_PLACE kernel::ExpertGateBackward call, int team) {
  constexpr int size = pack_size<T>;
  const kernel::ExpertGate& forward = call.forward;
  const bool alternate = forward.function == kernel::ExpertFunction::clamped;
  for_each_slot(forward, team, [&](const Slot& slot) {
    float by_weight = 0;
    for (int64_t col = threadIdx.x % team * size; col < slot.width; col += team * size) {
      const int64_t left = slot.width - col;
      const auto fetched = fetch<size>(at<T>(call.output_gradient, slot.index, col), left);
      const auto pairs = GatesAndUps<T>::read(forward.gate_up, slot.index, col, left, alternate);
      const auto incoming = widen(fetched);
      GatesAndUps<T> gradients;
      pairs.for_each(forward.function, [&](int i, Gating gating) {
        by_weight += incoming[i] * gating.value;
        gradients.gates[i] = incoming[i] * slot.weight * gating.by_gate;
        gradients.ups[i] = incoming[i] * slot.weight * gating.by_up;
      });
      gradients.write(call.gate_up_gradient, slot.index, col, left, alternate);
    }
    by_weight = reduce(by_weight, team, Sum{});
    if (slot.width > 0 && threadIdx.x % team == 0)
      store_one(by_weight, call.weight_gradient, slot.token, slot.expert);
  });
}

template <class T>
__global__ void sum_slots(kernel::SumSlots call) {
  constexpr int size = pack_size<T>;
  for_each_pack<size>(call.output.rows, call.output.cols, [&](int64_t token, int64_t col, int64_t left) {
    Floats<size> sum{};
    for (int64_t visit = 0; visit < call.places.cols; ++visit) {
      const int slot = *at<int32_t>(call.places, token, visit);
      if (slot < 0) break;
      const auto row = load<size>(at<T>(call.input, slot, col), left);
      for (int i = 0; i < size; ++i) sum[i] += row[i];
    }
    store(sum, at<T>(call.output, token, col), left);
  });
}

// A block sums a strip of columns, one cache line wide, over one expert's slots.
constexpr int packs_in_strip = 8;
constexpr int slots_at_once = block_size / packs_in_strip;

template <class T>
__global__ void __launch_bounds__(block_size) sum_slot_columns(kernel::GroupedColumnSum call) {
  constexpr int size = pack_size<T>;
  constexpr int strip = packs_in_strip * size;
  const int64_t strips = gridDim.x / call.sums.rows;
  const int64_t expert = blockIdx.x / strips;
  const int64_t first_col = blockIdx.x % strips * strip;
  const int64_t col = first_col + threadIdx.x % packs_in_strip * size;
  const int begin = index_at(call.offsets, expert);
  const int end = index_at(call.offsets, expert + 1);
  if (begin == end) return;

  Floats<size> own{};
  for (int64_t slot = begin + threadIdx.x / packs_in_strip; slot < end; slot += 2 * slots_at_once) {
    const int64_t left = call.input.cols - col;
    const int64_t later = slot + slots_at_once;
    const auto first = fetch<size>(at<T>(call.input, slot, col), left);
    const auto second = fetch<size>(at<T>(call.input, later, col), later < end ? left : 0);
    for (int i = 0; i < size; ++i) own[i] += widen(first)[i] + widen(second)[i];
  }
  auto* table = shared_memory<float>();  // [slots_at_once, strip]
  store<Space::global_or_shared>(own, table + threadIdx.x * size, size);
  __syncthreads();

  if (threadIdx.x >= strip || first_col + threadIdx.x >= call.input.cols) return;
  float sum = 0;
  for (int row = 0; row < slots_at_once; ++row) sum += table[row * strip + threadIdx.x];
  *at<float>(call.sums, expert, first_col + threadIdx.x) += sum;
}

}  // namespace
}  // namespace experts

void run(const Queue& queue, const kernel::ExpertGate& call) {
  with_float_type(call.gate_up.dtype, [&]<class T>(T) {
    const int team = experts::gating_team<T>(call.gate_up);
    launch(queue, experts::gate_slots<T>, experts::gating_grid(call.gate_up, team), call, team);
  });
}

void run(const Queue& queue, const kernel::ExpertGateBackward& call) {
  const View& gate_up = call.forward.gate_up;
  with_float_type(gate_up.dtype, [&]<class T>(T) {
    const int team = experts::gating_team<T>(gate_up);
    launch(queue, experts::differentiate_slot_gates<T>, experts::gating_grid(gate_up, team), call, team);
  });
}

void run(const Queue& queue, const kernel::SumSlots& call) {
  with_float_type(call.output.dtype, [&]<class T>(T) {
    launch(queue, experts::sum_slots<T>, pack_grid(call.output.rows, call.output.cols, pack_size<T>), call);
  });
}

void run(const Queue& queue, const kernel::GroupedColumnSum& call) {
  with_float_type(call.input.dtype, [&]<class T>(T) {
    const int64_t strips = ceil_div(call.input.cols, experts::packs_in_strip * pack_size<T>);
    launch(queue, experts::sum_slot_columns<T>,
           {strips * call.sums.rows, block_size, block_size * pack_size<T> * sizeof(float)}, call);
  });
}

}  // namespace troupe::cuda
