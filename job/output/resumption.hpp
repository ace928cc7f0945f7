// Whether a job may resume from a checkpoint, and where in its data it then continues.
#pragma once

#include "io/checkpoint/manifest.hpp"
#include "job/setup/job_inputs.hpp"

namespace troupe {

// The part of a manifest that describes the job itself, but for its lineage.
Manifest describe_run(const Settings& settings, const JobInputs& inputs);

// Equal for runs that are scored on the same tokens and labels. None without held-out rows.
std::optional<std::string> held_out_fingerprint(const Manifest& run);

// Of its starting weights, their quantisation and its config.
std::map<std::string, std::string> model_fingerprints(const Manifest& run);

// Why the job's result would differ from that of the checkpoint's run, or nothing if it is the same job.
// Without `run`, only the settings are compared.
std::optional<std::string> difference_from(const Manifest& checkpoint, const Settings& settings,
                                           const Manifest* run = nullptr);

// Where in the data the job continues. Logs what has changed. Throws InputError if the model's shapes or the
// optimizer differ, or if an input or the global batch has changed and no setting allows that.
Cursor origin_in(const Manifest& checkpoint, const Manifest& run, const Settings& settings,
                 const JobInputs& inputs, spdlog::logger& log);

// Whether the evaluations so far were of other tokens, and so cannot be compared with those to come.
bool evaluations_are_stale(const Manifest& checkpoint, const Manifest& run, const JobInputs& inputs);

// The loss scaler's state is kept only between runs that both scale dynamically.
UpdateHistory updates_from(const Manifest& checkpoint, const Settings& settings);

}  // namespace troupe
