// Settles which of a job's ways to name its data counts, and what becomes of a recipe whose data a flag
// replaces.
#pragma once

#include "config/settings_layer.hpp"

namespace troupe {

// `layer` holds all sources' values; `flags` and `job_file` hold what each of those two gave. Afterwards it
// has either dataset_name or a canonical dataset_mixture, and none of the other programs' names. Throws
// InputError.
void settle_data(SettingsLayer& layer, const GivenSettings& flags, const GivenSettings& job_file);

}  // namespace troupe
