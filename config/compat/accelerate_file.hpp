// Reads the YAML file that `accelerate config` writes.
#pragma once

#include "config/settings_layer.hpp"

namespace troupe {

// `higher` has the flags and the job file, which override it. Throws InputError.
SettingsLayer read_accelerate_file(const GivenValue& path, const SettingsLayer& higher);

}  // namespace troupe
