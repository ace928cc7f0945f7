// The supported model families.
#pragma once

#include "model/model_config.hpp"
#include "model/plan/graph.hpp"

namespace troupe {

// Throws InputError, naming the key, for an architecture or an option that is not supported.
Model make_model(const ModelConfig& config);

// The parameters of one tensor rank. Throws InputError if the model cannot be split over the groups.
Parameters parameters_of(const Model& model, Axis tensor = {}, Axis sequence = {});

}  // namespace troupe
