// A router's choices, their derivative and their tally. A team within a warp takes each token.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/experts/slots.cuh"
#include "kernels/cuda/exponential.cuh"
#include "kernels/cuda/reductions.cuh"

namespace troupe::cuda {
namespace experts {
namespace {

// An expert with a larger priority is chosen sooner. No two of a token's are equal, and none is 0.
__device__ uint64_t priority_of(float logit, int expert) {
  const uint32_t bits = logit == 0 ? 0 : __float_as_uint(logit);
  const uint32_t ordered = std::isnan(logit) ? UINT32_MAX : logit < 0 ? ~bits : bits | 0x80000000U;
  return uint64_t{ordered} << 32 | ~static_cast<uint32_t>(expert);
}

// All that a token's weights follow from, besides its logits.
struct Choice {
  __device__ bool takes(float logit, int expert) const { return priority_of(logit, expert) >= last_priority; }
  __device__ float probability(float logit) const { return expf(logit - largest) / sum; }

  __device__ float weight(float logit, int expert, bool renormalises) const {
    return takes(logit, expert) ? expf(logit - largest) / (renormalises ? chosen_sum : sum) : 0;
  }

  uint64_t last_priority;
  float largest;
  float sum;  // Of the exponentials.
  float chosen_sum;
};

// Teams past the last token see no experts, and only keep their warp whole.
class TokenTeam {
 public:
  __device__ TokenTeam(const kernel::Routing& routing, int size)
      : routing_(routing), size_(size), token_((int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / size) {}

  __device__ int64_t token() const { return token_; }

  // visit(logit, expert), for this thread's share of the experts.
  template <class Visitor>
  __device__ __forceinline__ void for_each_logit(Visitor visit) const {
    const int count = token_ < routing_.logits.rows ? static_cast<int>(routing_.logits.cols) : 0;
    for (int expert = static_cast<int>(threadIdx.x) & (size_ - 1); expert < count; expert += size_)
      visit(load_one(routing_.logits, token_, expert), expert);
  }

  // Of term(logit, expert) over all experts.
  template <class Term>
  __device__ __forceinline__ float sum_of(Term term) const {
    float sum = 0;
    for_each_logit([&](float logit, int expert) { sum += term(logit, expert); });
    return reduce_in_warp(sum, size_, Sum{});
  }

  // Each round finds the largest priority below the last round's.
  __device__ __forceinline__ Choice choose() const {
    Choice choice{0, lowest_score, 0, 0};
    const auto larger = [](uint64_t a, uint64_t b) { return a > b ? a : b; };
    for (int64_t round = 0; round < routing_.choices; ++round) {
      uint64_t best = 0;
      for_each_logit([&](float logit, int expert) {
        const uint64_t priority = priority_of(logit, expert);
        if (round == 0 || priority < choice.last_priority) best = larger(best, priority);
        choice.largest = fmaxf(choice.largest, logit);
      });
      choice.last_priority = reduce_in_warp(best, size_, larger);
    }
    choice.largest = reduce_in_warp(choice.largest, size_, Largest{});
    choice.sum = sum_of([&](float logit, int) { return expf(logit - choice.largest); });
    choice.chosen_sum = sum_of([&](float logit, int expert) {
      return choice.takes(logit, expert) ? expf(logit - choice.largest) : 0;
    });
    return choice;
  }

 private:
  const kernel::Routing& routing_;
  int size_;
  int64_t token_;
};

int team_for(const kernel::Routing& routing) { return team_of(routing.logits.cols / 4, 1, warp_size); }

Grid grid_for(const kernel::Routing& routing) {
  const int64_t threads = round_up(routing.logits.rows * team_for(routing), warp_size);
  return {ceil_div(threads, block_size), static_cast<int>(std::min<int64_t>(threads, block_size))};
}

__global__ void __launch_bounds__(block_size) route(const TROUPE_IN_PLACE kernel::Route call, int team_size) {
  const TokenTeam team(call.routing, team_size);
  const Choice choice = team.choose();
  team.for_each_logit([&](float logit, int expert) {
    store_one(choice.weight(logit, expert, call.renormalises), call.weights, team.token(), expert);
  });
}

// The weights are part of a softmax, over the chosen experts or over all. The balancing loss has one over
// all.
__global__ void __launch_bounds__(block_size)
    differentiate_route(const TROUPE_IN_PLACE kernel::RouteBackward call, int team_size) {
  const TokenTeam team(call.routing, team_size);
  const Choice choice = team.choose();
  const auto incoming = [&](float logit, int expert) {
    return choice.takes(logit, expert) ? load_one(call.weight_gradient, team.token(), expert) : 0;
  };
  const float mean_incoming = team.sum_of([&](float logit, int expert) {
    return choice.weight(logit, expert, call.renormalises) * incoming(logit, expert);
  });

  const auto count_of = [&](int expert) { return static_cast<float>(call.counts.as<double>()[expert]); };
  float per_count = 0;
  float mean_count = 0;
  if (call.counts.present()) {
    const float total = team.sum_of([&](float, int expert) { return count_of(expert); });
    const float scale = call.loss_scale != nullptr ? static_cast<float>(*call.loss_scale) : 1;
    per_count = total > 0 ? scale * call.balance_scale / total : 0;
    mean_count =
        team.sum_of([&](float logit, int expert) { return choice.probability(logit) * count_of(expert); });
  }

  team.for_each_logit([&](float logit, int expert) {
    const float probability = choice.probability(logit);
    const float share = call.renormalises ? choice.weight(logit, expert, true) : probability;
    float gradient = share * (incoming(logit, expert) - mean_incoming);
    if (call.counts.present()) gradient += probability * per_count * (count_of(expert) - mean_count);
    store_one(gradient, call.logit_gradient, team.token(), expert);
  });
}

constexpr int tallied_tokens = 32;  // By one block.

// `tallies` has a column for each block, and a row for each expert's count, then for each one's
// probabilities.
__global__ void __launch_bounds__(tallied_tokens* warp_size)
    tally_tokens(const TROUPE_IN_PLACE kernel::Routing routing, int team_size, View tallies) {
  auto* choices = shared_memory<Choice>();
  const Choice own = TokenTeam(routing, team_size).choose();
  if (threadIdx.x % team_size == 0) choices[threadIdx.x / team_size] = own;
  __syncthreads();

  const int64_t first = int64_t{blockIdx.x} * tallied_tokens;
  const int64_t tokens = std::min(routing.logits.rows - first, int64_t{tallied_tokens});
  for (int expert = threadIdx.x; expert < routing.logits.cols; expert += blockDim.x) {
    float count = 0;
    float probabilities = 0;
    for (int i = 0; i < tokens; ++i) {
      const float logit = load_one(routing.logits, first + i, expert);
      count += choices[i].takes(logit, expert) ? 1 : 0;
      probabilities += choices[i].probability(logit);
    }
    *at<float>(tallies, expert, blockIdx.x) = count;
    *at<float>(tallies, routing.logits.cols + expert, blockIdx.x) = probabilities;
  }
}

// A warp for each row of `tallies`.
__global__ void add_tallies(View tallies, double* counts, double* probabilities) {
  const int64_t count = tallies.rows / 2;
  double* totals = blockIdx.x < count ? counts : probabilities;
  if (totals == nullptr) return;
  double sum = 0;
  for (int64_t col = threadIdx.x; col < tallies.cols; col += warp_size)
    sum += *at<float>(tallies, blockIdx.x, col);
  sum = reduce_in_warp(sum, warp_size, Sum{});
  if (threadIdx.x == 0) totals[blockIdx.x % count] += sum;
}

}  // namespace
}  // namespace experts

void run(const Queue& queue, const kernel::Route& call) {
  launch(queue, experts::route, experts::grid_for(call.routing), call, experts::team_for(call.routing));
}

void run(const Queue& queue, const kernel::RouteBackward& call) {
  launch(queue, experts::differentiate_route, experts::grid_for(call.routing), call,
         experts::team_for(call.routing));
}

void run(const Queue& queue, Scratch& scratch, const kernel::TallyRoutes& call) {
  constexpr int tokens = experts::tallied_tokens;
  const int team = experts::team_for(call.routing);
  const int64_t blocks = ceil_div(call.routing.logits.rows, tokens);
  const int64_t rows = 2 * call.routing.logits.cols;
  const View tallies = View::matrix(scratch.take<float>(rows * blocks), DType::f32, rows, blocks);
  launch(queue, experts::tally_tokens, {blocks, tokens * team, tokens * sizeof(experts::Choice)},
         call.routing, team, tallies);
  launch(queue, experts::add_tallies, {rows, warp_size}, tallies, call.counts.as<double>(),
         call.probabilities.as<double>());
}

}  // namespace troupe::cuda
