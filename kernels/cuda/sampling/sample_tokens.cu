// Draws an id from each row of logits. A row has one block, which works the weights out again in each pass
// over it: they would take twice the memory of half logits.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/exponential.cuh"
#include "kernels/cuda/packs.cuh"
#include "kernels/cuda/reductions.cuh"
#include "kernels/random_bits.hpp"

namespace troupe::cuda {
namespace drawing {
namespace {

constexpr int most_threads = 1024;
constexpr int size = 8;       // The ids that a thread loads at once.
constexpr int most_held = 8;  // The weights that a thread has room for in shared memory.

// The greater score, and the lower id of equals. A score is a float that is not negative, so its bits are
// ordered as it is.
struct Leader {
  __device__ static uint64_t entry(float score, int id) {
    return uint64_t{__float_as_uint(score)} << 32 | ~static_cast<uint32_t>(id);
  }
  __device__ static int id_of(uint64_t entry) { return static_cast<int>(~static_cast<uint32_t>(entry)); }
  __device__ uint64_t operator()(uint64_t a, uint64_t b) const { return a > b ? a : b; }
};

// The block's row. Each thread always has the same ids.
struct Row {
  __device__ static int team() { return static_cast<int>(blockDim.x); }

  // A plain product could be fused with the next difference in one place, and be rounded in another.
  __device__ float capped(float logit) const {
    return call.cap == 0 ? logit : fmaf(tanhf(logit * inverse_cap), call.cap, 0);
  }

  // visit(the first id, its pack of logits, the ids left in the row)
  template <class Visitor>
  __device__ __forceinline__ void for_each_logits(Visitor visit) const {
    const auto ids = static_cast<int>(call.logits.cols);
    TROUPE_KEEP_LOOP
    for (int id = static_cast<int>(threadIdx.x) * size; id < ids; id += team() * size)
      visit(id, load<size>(call.logits, blockIdx.x, id, ids - id), ids - id);
  }

  // visit(id, weight). Ids past the row's end weigh zero.
  template <class Visitor>
  __device__ __forceinline__ void for_each_weight(Visitor visit) const {
    for_each_logits([&](int first, Floats<size> logits, int left) {
      if (call.cap != 0) {
        TROUPE_UNROLL
        for (int i = 0; i < size; ++i) logits[i] = capped(logits[i]);
      }
      TROUPE_UNROLL
      for (int i = 0; i < size; ++i)
        visit(first + i, i < left ? exponential((logits[i] - peak) * sharpness) : 0.0F);
    });
  }

  const kernel::SampleTokens& call;
  float inverse_cap;
  float sharpness;
  float peak;  // The largest logit, capped.
};

struct Peak {
  float logit;  // Positive infinity if any is NaN.
  int id;
};

__device__ __forceinline__ Peak first_largest(const Row& row) {
  Peak own{-INFINITY, 0};
  row.for_each_logits([&](int first, const Floats<size>& logits, int left) {
    TROUPE_UNROLL
    for (int i = 0; i < size; ++i) {
      const float logit = fminf(logits[i], INFINITY);
      if (i < left && logit > own.logit) own = {logit, first + i};
    }
  });
  const float largest = reduce(own.logit, Row::team(), Largest{});
  return {largest,
          Leader::id_of(reduce(Leader::entry(own.logit == largest ? 1 : 0, own.id), Row::team(), Leader{}))};
}

__device__ __forceinline__ double sum_from(const Row& row, float least) {
  float sum = 0;
  row.for_each_weight([&](int, float weight) { sum += weight >= least ? weight : 0; });
  return reduce(double{sum}, Row::team(), Sum{});
}

// The largest threshold, of at least `least`, from which the weights add up to `wanted`, or number that many.
// It bisects the threshold's bits. Once a thread has few weights between the bounds it holds them in shared
// memory, so only the first steps read the row.
__device__ __forceinline__ float threshold_for(const Row& row, float least, bool counts, double wanted) {
  constexpr size_t reduction_floats = reduction_bytes / sizeof(float);
  float* const held = shared_memory<float>() + reduction_floats + threadIdx.x;
  int undecided = most_held + 1;
  uint32_t low = __float_as_uint(least);
  uint32_t high = __float_as_uint(2);
  while (high - low > 1) {
    const uint32_t middle = low + (high - low) / 2;
    float own = 0;
    const auto measure = [&](float weight) {
      const uint32_t bits = __float_as_uint(weight);
      if (bits >= middle && bits < high) own += counts ? 1 : weight;
    };
    if (undecided > most_held) {
      undecided = 0;
      row.for_each_weight([&](int, float weight) {
        measure(weight);
        if (weight == 0 || __float_as_uint(weight) < low || __float_as_uint(weight) >= high) return;
        if (undecided < most_held) held[undecided * Row::team()] = weight;
        ++undecided;
      });
    } else {
      TROUPE_KEEP_LOOP
      for (int i = 0; i < undecided; ++i) measure(held[i * Row::team()]);
    }
    const double found = reduce(double{own}, Row::team(), Sum{});
    if (found >= wanted) {
      low = middle;
    } else {
      high = middle;
      wanted -= found;
    }
  }
  return fminf(__uint_as_float(low), 1);
}

// E = -log(1 - u). Whichever of u and 1 - u is smaller keeps its precision in f32.
__device__ __forceinline__ float exponential_draw(uint32_t word) {
  const bool small = word < 0x80000000U;
  const float tail = (static_cast<float>(small ? word : ~word) + 0.5F) * 0x1p-32F;
  return small ? -log1pf(-tail) : -logf(tail);
}

// E is at least u, so an id can only take the lead if its weight exceeds u · the best ratio so far. Few do,
// and only those need a logarithm. Every thread starts from the likeliest id.
__device__ __forceinline__ int winner_of(const Row& row, float least, int likeliest) {
  constexpr float unit = 0x1p-32F * (1 - 0x1p-20F);  // Less a margin for rounding.
  const kernel::RandomBits bits = kernel::random_bits(*at<int32_t>(row.call.keys, blockIdx.x), 0);
  uint64_t leader = Leader::entry(1 / exponential_draw(bits[likeliest]), likeliest);
  row.for_each_weight([&](int id, float weight) {
    const uint32_t word = bits[id];
    const float best = __uint_as_float(static_cast<uint32_t>(leader >> 32));
    if (weight >= least && weight > static_cast<float>(word) * unit * best)
      leader = Leader{}(leader, Leader::entry(weight / exponential_draw(word), id));
  });
  return Leader::id_of(reduce(leader, Row::team(), Leader{}));
}

__global__ void __launch_bounds__(most_threads, 1)
    sample_rows(const TROUPE_IN_PLACE kernel::SampleTokens call, float inverse_cap, float sharpness) {
  Row row{call, inverse_cap, sharpness, 0};
  double* const drawn = at<double>(call.drawn, blockIdx.x);
  const Peak peak = first_largest(row);
  row.peak = row.capped(peak.logit);
  if (peak.logit == INFINITY || row.peak == -INFINITY) {
    if (threadIdx.x < 2) drawn[threadIdx.x] = threadIdx.x == 0 ? 0 : NAN;
    return;
  }
  const bool greedy = call.temperature == 0;
  float least = 0;
  double sum = 0;
  // First top_k and then top_p. As a loop, they share their code.
  TROUPE_KEEP_LOOP
  for (int stage = 0; stage < 2; ++stage) {
    const bool counts = stage == 0;
    const bool limits =
        !greedy && (counts ? call.top_k > 0 && call.top_k < call.logits.cols : call.top_p < 1);
    const double kept = counts || (limits && least > 0) ? sum_from(row, least) : sum;
    if (counts) sum = kept;
    if (limits)
      least = threshold_for(row, least, counts, counts ? static_cast<double>(call.top_k) : call.top_p * kept);
  }
  const int id = greedy ? peak.id : winner_of(row, least, peak.id);
  if (threadIdx.x != 0) return;
  drawn[0] = id;
  drawn[1] = double{row.capped(load<4>(call.logits, blockIdx.x, id, 1)[0]) - row.peak} * sharpness - log(sum);
}

}  // namespace
}  // namespace drawing

void run(const Queue& queue, const kernel::SampleTokens& call) {
  const int team = team_of(ceil_div(call.logits.cols, 2 * drawing::size), warp_size, drawing::most_threads);
  launch(queue, drawing::sample_rows,
         {call.logits.rows, team, reduction_bytes + team * drawing::most_held * sizeof(float)}, call,
         call.cap == 0 ? 0 : 1 / call.cap,
         call.temperature == 0 ? 1 : 1 / std::max(call.temperature, FLT_MIN));
}

}  // namespace troupe::cuda
