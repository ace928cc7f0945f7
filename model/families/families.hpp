// The supported model families.
#pragma once

#include "model/model_config.hpp"
#include "model/objectives/cross_entropy.hpp"

namespace troupe {

// Each family's source defines its body. Throws InputError for a config.json that it cannot follow.
using MakeBody = Body(const ModelConfig&);
MakeBody make_llama, make_mistral, make_qwen2, make_qwen3, make_gpt2, make_bert, make_distilbert;

struct Family {
  std::string_view model_type;
  // The class that troupe trains and saves, then those whose weights it can start from.
  std::vector<std::string_view> architectures;
  MakeBody* make;
  std::vector<std::string> lora_targets;  // By default.
  bool has_rope = true;
};

// family_of and make_model throw InputError, naming the key, for an architecture or an option that is not
// supported.
const Family& family_of(const ModelConfig& config);
Model make_model(const ModelConfig& config, const std::optional<Adapter>& adapter = {},
                 const Objective& objective = cross_entropy);

RowNeeds row_needs_of(const ModelConfig& config);

// The parameters of one tensor rank. Throws InputError if the model cannot be split over the groups.
Parameters parameters_of(const Model& model, Axis tensor = {}, Axis sequence = {});

}  // namespace troupe
