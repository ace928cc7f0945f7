// The optimizer's update rules, and the decision to clip or skip.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/packs.cuh"
#include "kernels/update_rule.hpp"

namespace troupe::cuda {
namespace {

constexpr int update_pack = pack_size<float>;

// Few enough that a thread's constants, which it works out in f64, serve many packs.
constexpr int64_t most_blocks = 16 * multiprocessors;

__global__ void advance_state(kernel::PrepareUpdate call) { kernel::advance(call); }

// What weight decay changes.
enum class Decaying { weights, gradient };

// rule(gradient, its scale, col, left) returns what to subtract from a pack of weights, after their decay.
template <Decaying Changed = Decaying::weights, class Rule>
__device__ __forceinline__ void update(const kernel::UpdateTarget& target, Rule rule) {
  const kernel::UpdateState& state = *target.state;
  if (state.skip != 0) return;
  const auto gradient_scale = static_cast<float>(state.gradient_scale);
  const auto kept = static_cast<float>(1 - state.learning_rate * target.weight_decay);
  for_each_pack<update_pack>(1, target.weights.cols, [&](int64_t /*row*/, int64_t col, int64_t left) {
    auto weights = load<update_pack>(at<float>(target.weights, 0, col), left);
    auto gradient = load<update_pack>(at<float>(target.gradient, 0, col), left);
    const auto decays = [&](int i) {
      return col + i >= target.decayed.begin && col + i < target.decayed.end;
    };
    if constexpr (Changed == Decaying::weights) {
      const Floats<update_pack> step = rule(gradient, gradient_scale, col, left);
      for (int i = 0; i < update_pack; ++i) weights[i] = fmaf(weights[i], decays(i) ? kept : 1, -step[i]);
    } else {
      const auto decay = static_cast<float>(target.weight_decay);
      for (int i = 0; i < update_pack; ++i)
        gradient[i] = fmaf(weights[i], decays(i) ? decay : 0, gradient[i] * gradient_scale);
      const Floats<update_pack> step = rule(gradient, 1.0F, col, left);
      for (int i = 0; i < update_pack; ++i) weights[i] -= step[i];
    }
    store(weights, at<float>(target.weights, 0, col), left);
    if (target.working.data != nullptr) store(weights, target.working, 0, col, left);
  });
}

__global__ void apply_adamw(kernel::AdamW call) {
  const kernel::AdamFactors adam(*call.target.state, call.beta1, call.beta2, call.epsilon);
  update(call.target, [&](const Floats<update_pack>& gradient, float scale, int64_t col, int64_t left) {
    auto first = load<update_pack>(at<float>(call.first_moment, 0, col), left);
    auto second = load<update_pack>(at<float>(call.second_moment, 0, col), left);
    Floats<update_pack> step;
    for (int i = 0; i < update_pack; ++i)
      step[i] = adam.step_size * adam.advance(gradient[i] * scale, first[i], second[i]);
    store(first, at<float>(call.first_moment, 0, col), left);
    store(second, at<float>(call.second_moment, 0, col), left);
    return step;
  });
}

__global__ void apply_rmsprop(kernel::RmsProp call) {
  const auto learning_rate = static_cast<float>(call.target.state->learning_rate);
  const auto decay = static_cast<float>(call.decay);
  const auto share = static_cast<float>(1 - call.decay);
  const auto epsilon = static_cast<float>(call.epsilon);
  update<Decaying::gradient>(
      call.target, [&](const Floats<update_pack>& gradient, float /*scale*/, int64_t col, int64_t left) {
        auto mean_square = load<update_pack>(at<float>(call.mean_square, 0, col), left);
        Floats<update_pack> step;
        for (int i = 0; i < update_pack; ++i) {
          mean_square[i] = fmaf(gradient[i] * share, gradient[i], mean_square[i] * decay);
          step[i] = learning_rate * (gradient[i] / (sqrtf(mean_square[i]) + epsilon));
        }
        store(mean_square, at<float>(call.mean_square, 0, col), left);
        return step;
      });
}

__global__ void apply_sgd(kernel::Sgd call) {
  const auto learning_rate = static_cast<float>(call.target.state->learning_rate);
  update(call.target,
         [&](const Floats<update_pack>& gradient, float scale, int64_t /*col*/, int64_t /*left*/) {
           Floats<update_pack> step;
           for (int i = 0; i < update_pack; ++i) step[i] = learning_rate * (gradient[i] * scale);
           return step;
         });
}

}  // namespace

void run(const Queue& queue, const kernel::PrepareUpdate& call) {
  launch(queue, advance_state, {1, 1}, call);
}

void run(const Queue& queue, const kernel::AdamW& call) {
  launch(queue, apply_adamw, pack_grid(1, call.target.weights.cols, update_pack, most_blocks), call);
}

void run(const Queue& queue, const kernel::RmsProp& call) {
  launch(queue, apply_rmsprop, pack_grid(1, call.target.weights.cols, update_pack, most_blocks), call);
}

void run(const Queue& queue, const kernel::Sgd& call) {
  launch(queue, apply_sgd, pack_grid(1, call.target.weights.cols, update_pack, most_blocks), call);
}

}  // namespace troupe::cuda
