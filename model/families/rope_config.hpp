// Rotary-position settings, in the spellings of transformers 4 and 5. All of these throw InputError.
#pragma once

#include "model/layers/attention.hpp"
#include "model/model_config.hpp"

namespace troupe {

// Whether a family heeds partial_rotary_factor, and rotates only the first part of each head.
enum class Rotation { whole_head, partial };

// Plain, linear, llama3, YaRN, LongRoPE and proportional.
RopeFrequencies read_rope_frequencies(const ModelConfig& config, int64_t head_size,
                                      Rotation rotation = Rotation::whole_head);

// For a family whose layers of each `kind`, such as "full_attention", have settings of their own. In
// transformers 4's spelling their theta is under `theta_key`, and rope_scaling applies if they are `scaled`.
RopeFrequencies read_rope_of_kind(const ModelConfig& config, int64_t head_size, const std::string& kind,
                                  const std::string& theta_key, bool scaled);

// The length to which linear or YaRN scaling stretches the context, or zero.
double stretched_context(const ModelConfig& config);

// Writes the config's settings into `json` in both spellings. Each version ignores the other's silently.
void spell_rope_both_ways(const ModelConfig& config, Json& json);

}  // namespace troupe
