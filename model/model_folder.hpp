// A Hugging Face model folder as a whole: making a new one, and describing a trained one.
#pragma once

#include <filesystem>
#include <map>

#include "model/peft.hpp"
#include "model/plan/parameters.hpp"

namespace troupe {

// Writes config.json and freshly initialised weights, drawn as transformers draws them.
void create_random_model(const ModelConfig& config, uint64_t seed, const std::filesystem::path& folder);

// Where the files beside a model's config and weights come from.
struct Companions {
  std::filesystem::path tokenizer;
  std::filesystem::path generation_settings;
  std::map<std::string, int32_t> special_ids;  // Such as a new eos_token_id.
};

// The ids of the end and padding tokens of an edited tokenizer, where those tokens differ from the model's
// own.
std::map<std::string, int32_t> changed_special_ids(const std::filesystem::path& model,
                                                   const std::filesystem::path& edited);

// Both fill `folder` with everything that was trained but its weights' values: the config, its companions
// and blank tensor files. A model's config gets the spellings of transformers 4 and 5.
void prepare_export(const Companions& companions, const ModelConfig& config, const Parameters& parameters,
                    DType dtype, const std::filesystem::path& folder);
void prepare_adapter_export(const Companions& companions, const ModelConfig& config,
                            const PeftAdapter& adapter, const Parameters& parameters, DType dtype,
                            const std::filesystem::path& folder);

// Whether a file in a model folder belongs to the model, and so must go when another replaces it.
bool is_model_file(const std::string& name);

}  // namespace troupe
