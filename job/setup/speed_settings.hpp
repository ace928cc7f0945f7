// Spends a GPU's spare memory on speed.
#pragma once

#include "model/plan/rank_plan.hpp"

namespace troupe {

// Values for keep_activations and head_chunk_size, where the job leaves them open and they fit in most of
// `spare` bytes. keep_activations changes no bit of the result, and head_chunk_size only its rounding.
GivenSettings speed_settings_for(const Model& model, const Settings& settings, const Workload& workload,
                                 int64_t spare);

}  // namespace troupe
