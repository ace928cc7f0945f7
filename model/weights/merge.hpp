// Folds a LoRA adapter into its model, a few rows at a time.
#pragma once

#include "model/weights/base_quantisation.hpp"
#include "model/weights/starting_weights.hpp"

namespace troupe {

struct MergeRequest {
  WeightSources sources;
  std::filesystem::path tokenizer;  // The folder that has the tokenizer.
  std::string model_name;
  DType dtype = DType::f32;  // A narrower type can round away much of a small adapter's change.
  bool allow_other_base = false;
  bool allow_unused_weights = false;
  int threads = 1;
  QuantisationFlags quantisation;  // Without any, the base is the one that the adapter was trained against.
};

// Writes a whole model into `folder`, which exists. Throws InputError if the adapter is not this model's.
void merge_adapter(const MergeRequest& request, const std::filesystem::path& folder);

}  // namespace troupe
