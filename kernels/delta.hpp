// The kernels of a gated DeltaNet layer. Documents share neither state nor history, and a document's result
// does not depend on where it lies in the batch.
#pragma once

#include "core/view.hpp"

namespace troupe::kernel {

constexpr int64_t largest_convolution_size = 4;
constexpr int64_t largest_delta_key_size = 128;

// output = SiLU of each channel's own convolution over the token and those before it.
struct CausalConvolution {
  static constexpr const char* name = "causal convolution";
  View offsets;  // [documents + 1, 1] i32: where each document starts, then the token count.
  View input;    // [tokens, channels]
  View weight;   // [channels, size]. The last column is for the token itself.
  View output;   // As input.
};

struct CausalConvolutionBackward {
  static constexpr const char* name = "causal convolution backward";
  View offsets;
  View input;
  View weight;
  View output_gradient;
  View input_gradient;   // Overwritten.
  View weight_gradient;  // As weight, in f32, and added to; optional.
};

struct DeltaHeads {
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;

  // So many neighbouring value heads share a key head.
  constexpr int64_t group_size() const { return value_heads / key_heads; }
};

// Each value head has a state S of [key_size, value_size], which starts a document as zero. At each token:
//   q = query / sqrt((|query|² + delta_epsilon) · key_size)     b = sigmoid(strength)
//   k = key / sqrt(|key|² + delta_epsilon)                      g = -exp(log_rate) · softplus(step +
//   step_bias) S = exp(g) · S,  then  S += k · uᵀ with the update u = b · (value - Sᵀk),  then  output = Sᵀq
struct DeltaInputs {
  DeltaHeads heads;
  View offsets;    // As the convolution's.
  View query;      // [tokens, key_heads · key_size]
  View key;        // As query.
  View value;      // [tokens, value_heads · value_size]
  View strength;   // [tokens, value_heads]
  View step;       // As strength.
  View log_rate;   // [1, value_heads]
  View step_bias;  // As log_rate.
};

constexpr float delta_epsilon = 1e-6F;

// The state stays in f32. A GPU rounds the factors of its matmuls to the operands' type.
struct DeltaRule {
  static constexpr const char* name = "delta rule";
  DeltaInputs inputs;
  View output;     // As value.
  View workspace;  // Contiguous f32, of the size that delta_chunks.hpp gives.
};

// Computes the states between chunks again. It overwrites the five gradients that have a row for each token.
struct DeltaRuleBackward {
  static constexpr const char* name = "delta rule backward";
  DeltaInputs inputs;
  View output_gradient;
  View query_gradient;
  View key_gradient;
  View value_gradient;
  View strength_gradient;
  View step_gradient;
  View log_rate_gradient;   // [1, value_heads] f32, which is added to; optional.
  View step_bias_gradient;  // Likewise.
  View workspace;
};

}  // namespace troupe::kernel
