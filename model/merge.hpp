// Folds a LoRA adapter into its model, a few rows at a time.
#pragma once

#include "model/starting_weights.hpp"

namespace troupe {

struct MergeRequest {
  WeightSources sources;
  std::filesystem::path tokenizer;  // The folder that has it.
  std::optional<DType> dtype;       // By default the model's own.
  int threads = 1;
};

// Writes a whole model into `folder`, which exists. Throws InputError if the adapter is not this model's.
void merge_adapter(const MergeRequest& request, const std::filesystem::path& folder);

}  // namespace troupe
