// The flags of transformers, TRL, accelerate and the launchers that are not settings of troupe. Each is
// translated, noted as having no effect, or refused because it would change the result.
#pragma once

#include "config/settings_layer.hpp"

namespace troupe {

// Stands for TRL's max_length of None.
inline constexpr int64_t unlimited_length = 1 << 24;

enum class Takes {
  truth,  // On the command line it may stand alone.
  value,
  list,
  anything,  // One word on the command line, but in a job file also a list or a map.
};

// For a setting or a foreign flag. None for an unknown name.
std::optional<Takes> known_takes(const std::string& name);

// Like known_takes, but throws InputError for an unknown name.
Takes what_it_takes(const std::string& name, const std::string& origin);

// Turns one source's flags into settings and notes, leaving out those that a source of higher precedence
// gave. The files that config, config_file and deepspeed name are not read here. Faults go to its refusals.
SettingsLayer translate_flags(const GivenSettings& flags, const SettingsLayer& higher);

}  // namespace troupe
