// Kernels that treat each token alone: normalisation, rotary positions, gating and dropout.
#pragma once

#include "core/view.hpp"
#include "kernels/noise.hpp"

namespace troupe::kernel {

// x = input + addend; output = x / sqrt(mean(x²) + epsilon) · weight. A row holds one or more runs as wide
// as the weight, each normalised alone: one for a hidden state, several for attention heads.
struct RmsNorm {
  static constexpr const char* name = "rms norm";
  View input;   // [tokens, runs · width]
  View addend;  // Optional.
  View sum;     // Receives x, rounded before it is normalised. Present exactly when `addend` is.
  View weight;  // [1, width]
  float epsilon = 0;
  View output;  // The same bits, whether x came in one operand or two.
};

// input_gradient = the norm's derivative + carried_gradient; weight_gradient += its share.
struct RmsNormBackward {
  static constexpr const char* name = "rms norm backward";
  View input;  // The forward kernel's x.
  View weight;
  float epsilon = 0;
  View output_gradient;
  View carried_gradient;  // Optional: what x's other consumers have contributed.
  View input_gradient;
  View weight_gradient;  // [1, width] f32; optional.
};

// x = input + addend; output = (x - mean(x)) / sqrt(variance(x) + epsilon) · weight + bias
struct LayerNorm {
  static constexpr const char* name = "layer norm";
  View input;   // [tokens, width]
  View addend;  // Optional.
  View sum;     // Receives x, rounded before it is normalised. Present exactly when `addend` is.
  View weight;  // [1, width]
  View bias;    // [1, width]
  float epsilon = 0;
  View output;  // The same bits, whether x came in one operand or two.
};

// input_gradient = the norm's derivative + carried_gradient; the other two gradients += their shares.
struct LayerNormBackward {
  static constexpr const char* name = "layer norm backward";
  View input;  // The forward kernel's x.
  View weight;
  float epsilon = 0;
  View output_gradient;
  View carried_gradient;  // Optional.
  View input_gradient;
  View weight_gradient;  // [1, width] f32; optional.
  View bias_gradient;    // Present exactly when `weight_gradient` is.
};

// angles[t] = scale · (cos a | sin a), where a[i] = positions[t] · frequencies[i], rounded to f32.
struct RopeAngles {
  static constexpr const char* name = "rope angles";
  View positions;    // [tokens, 1] i32
  View frequencies;  // [1, head_size / 2] f32
  float scale = 1;
  View angles;  // [tokens, head_size] f32
};

// Rotates elements i and i + head_size / 2 of every head, in place. The inverse is also the derivative.
struct Rope {
  static constexpr const char* name = "rope";
  View heads;   // [tokens, heads · head_size]
  View angles;  // [tokens, head_size] f32
  bool inverse = false;
};

// output = silu(gate) · up
struct SwiGlu {
  static constexpr const char* name = "swiglu";
  View gate_up;  // [tokens, 2 · width]: gate | up
  View output;   // [tokens, width]
};

struct SwiGluBackward {
  static constexpr const char* name = "swiglu backward";
  View gate_up;
  View output_gradient;
  View gate_up_gradient;
};

// gelu is exact, by erf, and gelu_tanh is GPT-2's approximation of it.
enum class Function { gelu, gelu_tanh, relu, tanh };

// output = function(input)
struct Activate {
  static constexpr const char* name = "activate";
  Function function = Function::gelu;
  View input;
  View output;
};

struct ActivateBackward {
  static constexpr const char* name = "activate backward";
  Function function = Function::gelu;
  View input;
  View output_gradient;
  View input_gradient;
};

// output = dropout(input) + addend, where dropout gives 0 or input / (1 - rate). It is its own derivative.
// `output` may be `input` or `addend`.
//
// Either side may be several runs as wide as the other, and run i then drops by site `noise.site + i`. Each
// run of the output gets all of the input, and the runs of an input are added up.
struct Blend {
  static constexpr const char* name = "blend";
  View input;  // [tokens, width]
  Noise noise;
  int64_t first_column = 0;  // Of these columns among all that the site has.
  View addend;               // Optional, as output.
  View output;

  constexpr int64_t width() const { return std::min(input.cols, output.cols); }  // Of a run.
};

}  // namespace troupe::kernel
