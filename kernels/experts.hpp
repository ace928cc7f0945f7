// A mixture of experts: choosing experts, sorting the choices by expert, and running the experts on them.
//
// A slot is one token's visit to one expert. Slots are sorted by expert, and `offsets` says where each
// expert's slots start. Only the device knows those numbers: operands have a row for each slot that could be
// needed, and a kernel neither reads nor writes the rows from the last offset on.
#pragma once

#include "kernels/packed.hpp"

namespace troupe::kernel {

// How a router's logits choose experts: those of the largest logits, and the first among equals. A NaN counts
// as the largest, so that it reaches the loss.
struct Routing {
  View logits;  // [tokens, experts]
  int64_t choices = 1;
};

// A chosen expert's weight is its softmax probability, and any other's is zero.
struct Route {
  static constexpr const char* name = "route";
  Routing routing;
  bool renormalises = false;  // A token's weights are then scaled to a sum of 1.
  View weights;               // As the logits.
};

// Overwrites logit_gradient. With `counts` it includes the derivative of the load-balancing loss,
// balance_scale · Σ probability[token, expert] · counts[expert] / Σ counts, over all tokens and experts.
struct RouteBackward {
  static constexpr const char* name = "route backward";
  Routing routing;
  bool renormalises = false;
  View weight_gradient;  // As the logits. Only the chosen experts' elements are read.
  View logit_gradient;
  View counts;  // [1, experts] f64; optional.
  float balance_scale = 0;
  const double* loss_scale = nullptr;  // Optional, in device memory. It multiplies `balance_scale`.
};

// For each expert, counts += the tokens that choose it, and probabilities += its softmax probabilities.
struct TallyRoutes {
  static constexpr const char* name = "tally routes";
  Routing routing;
  View counts;         // [1, experts] f64; optional.
  View probabilities;  // Likewise.
};

// Gives a slot to each weight that is not zero, by expert and then by token. A token gets at most as many as
// `places` has columns: those of its first experts.
struct SortRoutes {
  static constexpr const char* name = "sort routes";
  View weights;  // [tokens, experts]
  View offsets;  // [experts + 1, 1] i32: where each expert's slots start, then the number of slots.
  View tokens;   // [tokens · most, 1] i32: each slot's token.
  View places;   // [tokens, most] i32: each token's slots, ascending, then -1s.
};

// A matrix with a row for each slot: row `rows[slot]` of `matrix`, or without `rows` its row `slot`.
struct SlotRows {
  View matrix;
  View rows;  // [slots, 1] i32; optional.
};

// For each expert's slots: output = scale · input · W + bias, or output += scale · input · W.
struct GroupedMatmul {
  static constexpr const char* name = "grouped matmul";
  View offsets;
  SlotRows input;  // k columns.
  View weights;    // The experts' matrices, one below the other. Each is [k, n], or [n, k] if transposed.
  bool transposed = false;
  View output;  // [slots, n]
  View bias;    // [experts, n]; optional, and never with `accumulate`.
  bool accumulate = false;
  float scale = 1;
  PackedFormat format;  // If present, the weights are packed rows, as in PackedMatmul.

  constexpr int64_t experts() const { return offsets.rows - 1; }
};

// For each expert, over its slots: gradient = aᵀ · b, or gradient += that. Without `accumulate` an expert
// that has no slot gets zeros, also in a call without any slots.
struct GroupedWeightGradient {
  static constexpr const char* name = "grouped weight gradient";
  View offsets;       // Is not read if `slots` is 0.
  int64_t slots = 0;  // The most that there can be.
  SlotRows a;         // m columns.
  SlotRows b;         // n columns.
  View gradient;      // [experts · m, n] f32
  bool accumulate = false;

  constexpr int64_t experts() const { return offsets.rows - 1; }
};

// sums[expert] += the sum of its slots' rows.
struct GroupedColumnSum {
  static constexpr const char* name = "grouped column sum";
  View offsets;
  View input;  // [slots, n]
  View sums;   // [experts, n] f32
};

// silu and gelu_tanh give function(gate) · up, of columns gate | up. gpt-oss's `clamped` takes gate and up
// from alternate columns, and gives (u + 1) · g · sigmoid(1.702 g), with g = min(gate, 7) and u = up within
// ±7.
enum class ExpertFunction { silu, gelu_tanh, clamped };

// output[slot] = function(gate_up[slot]) · weights[the slot's token, its expert]
struct ExpertGate {
  static constexpr const char* name = "expert gate";
  ExpertFunction function = ExpertFunction::silu;
  View offsets;
  View tokens;   // [slots, 1] i32
  View weights;  // [tokens, experts]
  View gate_up;  // [slots, 2 · width]
  View output;   // [slots, width]
};

struct ExpertGateBackward {
  static constexpr const char* name = "expert gate backward";
  ExpertGate forward;  // Only read. Its output is absent.
  View output_gradient;
  View gate_up_gradient;
  View weight_gradient;  // [tokens, experts]. Only the elements that have a slot are written.
};

// output[token] = the sum of its slots' rows, in the order of `places`.
struct SumSlots {
  static constexpr const char* name = "sum slots";
  View input;   // [slots, width]
  View places;  // [tokens, most] i32
  View output;  // [tokens, width]
};

}  // namespace troupe::kernel
