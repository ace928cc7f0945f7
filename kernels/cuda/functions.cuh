// The activation functions and their slopes. Where a kernel takes both of one number, the compiler computes
// what they share once.
#pragma once

#include <numbers>

#include "kernels/activation.hpp"
#include "kernels/cuda/exponential.cuh"

namespace troupe::cuda {

constexpr float normal_peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;  // The density at 0.
constexpr float root_of_half = std::numbers::sqrt2 / 2;

// x · Φ(x), where Φ is the normal distribution. Unlike 1 + erf, erfc does not cancel in the negative tail.
struct Gelu {
  __device__ static float distribution(float x) { return 0.5F * erfcf(-root_of_half * x); }
  __device__ static float value(float x) { return x * distribution(x); }
  __device__ static float slope(float x) { return distribution(x) + x * expf(-0.5F * x * x) * normal_peak; }
};

// sigmoid(|z|) and sigmoid(-|z|), each without cancellation.
struct Sigmoids {
  __device__ explicit Sigmoids(float z) {
    const float odds = expf(-fabsf(z));
    upper = __fdividef(1, 1 + odds);
    lower = odds * upper;
  }

  __device__ float on_side_of(float z) const { return z < 0 ? lower : upper; }
  __device__ float slope() const { return upper * lower; }

  float upper;
  float lower;
};

// x · (1 + tanh(z / 2)) / 2 = x · sigmoid(z), where z = linear · x + cubic · x³.
struct GeluTanh {
  static constexpr float linear = 4 * normal_peak;
  static constexpr float cubic = 0.044715F * linear;

  // The sigmoid is flat long before this bound, which keeps an overflow from meeting its zero slope.
  __device__ static float square(float x) { return fminf(x * x, 256); }
  __device__ static float inner(float x) { return x * (linear + cubic * square(x)); }

  __device__ static float value(float x) { return x * Sigmoids(inner(x)).on_side_of(x); }
  __device__ static float slope(float x) {
    const Sigmoids sigmoids(inner(x));
    return sigmoids.on_side_of(x) + x * sigmoids.slope() * (linear + 3 * cubic * square(x));
  }
};

struct Relu {
  __device__ static float value(float x) { return x <= 0 ? 0 : x; }
  __device__ static float slope(float x) { return x <= 0 ? 0 : 1; }
};

struct Tanh {
  __device__ static float value(float x) { return tanhf(x); }
  __device__ static float slope(float x) { return 4 * Sigmoids(2 * x).slope(); }
};

struct Sigmoid {
  // The quick division errs by two units in the last place, and gives zero for a huge divisor.
  __device__ static float value(float x) { return __fdividef(1, 1 + exponential(-x)); }
  __device__ static float slope(float x) { return Sigmoids(x).slope(); }
};

struct Silu {
  __device__ static float value(float x) { return x * Sigmoid::value(x); }
  __device__ static float slope(float x) {
    const float opening = Sigmoid::value(x);
    return opening * (1 + x * (1 - opening));
  }
};

template <class Visitor>
__device__ __forceinline__ void with_function(kernel::Function function, Visitor visit) {
  switch (function) {
    case kernel::Function::gelu: return visit(Gelu{});
    case kernel::Function::gelu_tanh: return visit(GeluTanh{});
    case kernel::Function::relu: return visit(Relu{});
    case kernel::Function::tanh: return visit(Tanh{});
    case kernel::Function::silu: return visit(Silu{});
    case kernel::Function::sigmoid: return visit(Sigmoid{});
  }
}

}  // namespace troupe::cuda
