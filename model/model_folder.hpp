// A Hugging Face model folder as a whole: checking one, making a new one, and describing a trained one.
#pragma once

#include <filesystem>

#include "model/model_config.hpp"
#include "model/plan/parameters.hpp"

namespace troupe {

// Throws InputError unless the folder has each of these tensors in its shape. Returns the names of any
// others, which the model has no use for.
std::vector<std::string> check_weights(const std::filesystem::path& folder, const Parameters& parameters);

// The type in which most of the folder's weights are stored.
DType stored_dtype(const std::filesystem::path& folder, const Parameters& parameters);

// Tells models apart by the first and the last row of each tensor.
std::string sample_fingerprint(const std::filesystem::path& folder, const Parameters& parameters);

// Writes config.json and freshly initialised weights, drawn as transformers draws them.
void create_random_model(const ModelConfig& config, uint64_t seed, const std::filesystem::path& folder);

// Fills `folder` with everything of the trained model but its weights' values: config.json in the
// spellings of transformers 4 and 5, the tokenizer and generation files of `source`, and blank tensor files.
void prepare_export(const std::filesystem::path& source, const ModelConfig& config,
                    const Parameters& parameters, DType dtype, const std::filesystem::path& folder);

// Whether a file in a model folder belongs to the model, and so must go when another replaces it.
bool is_model_file(const std::string& name);

}  // namespace troupe
