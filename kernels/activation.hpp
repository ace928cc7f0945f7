// Kernels that treat each token alone: normalisation, rotary positions, gating and dropout.
#pragma once

#include "core/view.hpp"
#include "kernels/noise.hpp"

namespace troupe::kernel {

// x = input + addend; output = x / sqrt(mean(x²) + epsilon) · (weight_offset + weight). A row holds one or
// more runs as wide as the weight, each normalised alone: one for a hidden state, several for attention
// heads.
struct RmsNorm {
  static constexpr const char* name = "rms norm";
  View input;   // [tokens, runs · width]
  View addend;  // Optional.
  View sum;     // Receives x, rounded before it is normalised. Present exactly when `addend` is.
  View weight;  // [1, width]
  float epsilon = 0;
  View output;  // The same bits, whether x came in one operand or two.
  float weight_offset = 0;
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
  float weight_offset = 0;
};

// output[t] = the sum of a[t] · b[t] · weight over the columns.
struct RowDot {
  static constexpr const char* name = "row dot";
  View a;       // [tokens, width]
  View b;       // May be `a`.
  View weight;  // [1, width]; optional.
  View output;  // [tokens, 1]; may be f32 whatever the others are.
};

// An RMS norm of rows whose columns lie on several ranks, which have summed their RowDot(input, input).
struct SplitRmsNorm {
  static constexpr const char* name = "split rms norm";
  View input;    // [tokens, width]
  View weight;   // [1, width]
  View squares;  // [tokens, 1] f32
  int64_t whole_width = 0;
  float epsilon = 0;
  View output;
};

// Overwrites input_gradient; weight_gradient += its share.
struct SplitRmsNormBackward {
  static constexpr const char* name = "split rms norm backward";
  SplitRmsNorm forward;  // Only read. Its output is absent.
  View output_gradient;
  View dots;  // [tokens, 1] f32: RowDot(input, output_gradient, weight), summed over the ranks.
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
  View bias;    // [1, width]; optional.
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
  View bias_gradient;    // Optional, and only with `weight_gradient`.
};

// angles[t] = scale · (cos a | sin a), where a[i] = positions[t] · frequencies[i], rounded to f32.
struct RopeAngles {
  static constexpr const char* name = "rope angles";
  View positions;    // [tokens, 1] i32
  View frequencies;  // [1, rotated / 2] f32
  float scale = 1;
  View angles;  // [tokens, rotated] f32
};

// Rotates elements i and i + rotated / 2 of every head, in place. The inverse is also the derivative.
struct Rope {
  static constexpr const char* name = "rope";
  View heads;   // [tokens, heads · head_size]
  View angles;  // [tokens, rotated] f32. A head's elements from `rotated` on stay as they are.
  int64_t head_size = 0;
  bool inverse = false;
};

// gelu is exact, by erf, and gelu_tanh is GPT-2's approximation of it.
enum class Function { gelu, gelu_tanh, relu, tanh, silu, sigmoid };

// output = function(gate) · up. With silu this is SwiGLU.
struct Gate {
  static constexpr const char* name = "gate";
  Function function = Function::silu;
  View gate;  // [tokens, width], like the other two.
  View up;
  View output;
};

struct GateBackward {
  static constexpr const char* name = "gate backward";
  Function function = Function::silu;
  View gate;
  View up;
  View output_gradient;
  View gate_gradient;
  View up_gradient;
};

// output = input · factor · by. `output` may be `input`.
struct Scale {
  static constexpr const char* name = "scale";
  View input;  // [tokens, width]
  float factor = 1;
  View by;  // Optional. It has one row or the input's, and one column or the input's.
  View output;
};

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
