// The experts of one block: their shape, their tensors' names, and this rank's part of them. The expert group
// deals out whole experts, and the tensor group splits each one's hidden features.
#pragma once

#include <string>

#include "model/layers/expert_lora.hpp"
#include "model/layers/linear.hpp"

namespace troupe {

struct Experts {
  enum class Storage {
    separate,    // A module for each expert, under its number, with the three projections below.
    stacked,     // gate_up_proj [experts, gate | up, hidden] and down_proj [experts, hidden, width].
    transposed,  // Both transposed, with gate and up in alternate columns, and each with a bias.
  };

  int64_t count = 0;
  int64_t width = 0;  // Of an expert's hidden layer.
  kernel::ExpertFunction function = kernel::ExpertFunction::silu;
  Storage storage = Storage::separate;
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
};

struct ExpertWeights {
  // Declares the weights of the module `name`. Throws InputError if a rank would get no expert or no feature.
  ExpertWeights(Graph& graph, const std::string& name, const Experts& experts, int64_t hidden_size);

  Range own;  // This rank's experts.
  Features features;
  Weight gate_up;
  Weight down;
  std::optional<Weight> gate_up_bias;
  std::optional<Weight> down_bias;
  Range biased;  // The outputs whose down bias this tensor rank holds, and adds to its partial sum.
  std::optional<ExpertFactors> gate_up_factors;
  std::optional<ExpertFactors> down_factors;
  std::optional<int> gate_up_site;  // For tenants.
  std::optional<int> down_site;
};

}  // namespace troupe
