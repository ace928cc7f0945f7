// Settles DeepSpeed's train_batch_size, and an accumulation beside global_batch_size. Neither can mean
// anything before the mesh is known.
#pragma once

#include "config/mesh.hpp"
#include "config/settings_layer.hpp"

namespace troupe {

// A pending note as a number from 1 up. Throws InputError.
std::optional<int64_t> pending_count(const SettingsLayer& layer, const std::string& key);

// Derives the micro-batch or the accumulation if it is not given, and checks every size that a file states
// against the mesh. Throws InputError with each value, its origin, and values that would work.
void settle_batch_sizes(SettingsLayer& layer, const Settings& settings, const Mesh& mesh);

}  // namespace troupe
