// From what the user gave, in any program's words, to the plain settings that ranks get.
//
// The given settings override the job file (`config`), which overrides the accelerate file (`config_file`).
// A DeepSpeed file (`deepspeed`) must agree with all three.
#pragma once

#include "config/config_locator.hpp"
#include "config/settings_notes.hpp"

namespace troupe {

// Reads the three files and translates foreign flags, leaving settings and notes. Expanding again changes
// nothing and opens nothing. parse_settings calls this first, so it takes settings expanded or not, but its
// batch sizes are final only after resolve_settings. Throws one InputError that names every refused key.
GivenSettings expand_settings(const GivenSettings& given, const ConfigLocator& locate = as_named);

// Expands, and then settles what depends on the ranks, of which there are `default_ranks` on each machine
// unless the settings say otherwise. Throws InputError.
GivenSettings resolve_settings(const GivenSettings& given, int64_t machines, int64_t default_ranks);

}  // namespace troupe
