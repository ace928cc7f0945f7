// Whether a job may take up a checkpoint, and where in its data it then goes on.
#pragma once

#include "actors/service/job_inputs.hpp"
#include "io/checkpoint/manifest.hpp"

namespace troupe {

// The part of a manifest that describes the job itself.
Manifest describe_run(const Settings& settings, const JobInputs& inputs);

// Throws InputError if the model or the optimizer is another, or if the data or the global batch has changed
// without the user's word.
Cursor origin_in(const Manifest& checkpoint, const Settings& settings, const JobInputs& inputs,
                 spdlog::logger& log);

// The loss scaler's state is kept only between runs that both scale dynamically.
UpdateHistory updates_from(const Manifest& checkpoint, const Settings& settings);

}  // namespace troupe
