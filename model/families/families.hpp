// The supported model families.
#pragma once

#include "model/model_config.hpp"
#include "model/objectives/cross_entropy.hpp"

namespace troupe {

struct Family {
  std::string_view model_type;
  // The class that troupe trains and saves, then those whose weights it can start from.
  std::vector<std::string_view> architectures;
  Body (*make)(const ModelConfig&);
  std::vector<std::string> lora_targets;  // By default.
  bool has_rope = true;
};

// Both throw InputError, naming the key, for an architecture or an option that is not supported.
const Family& family_of(const ModelConfig& config);
Model make_model(const ModelConfig& config, const std::optional<Adapter>& adapter = {},
                 const Objective& objective = cross_entropy);

RowNeeds row_needs_of(const ModelConfig& config);

// The parameters of one tensor rank. Throws InputError if the model cannot be split over the groups.
Parameters parameters_of(const Model& model, Axis tensor = {}, Axis sequence = {});

}  // namespace troupe
