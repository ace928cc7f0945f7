// Reads the YAML file that `accelerate config` writes.
#pragma once

#include "config/sheet.hpp"

namespace troupe {

// `higher` has the flags and the job file, which override it. Throws InputError.
Sheet read_accelerate_file(const GivenValue& path, const Sheet& higher);

}  // namespace troupe
