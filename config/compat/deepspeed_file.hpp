// Reads a DeepSpeed configuration.
#pragma once

#include "config/settings_layer.hpp"

namespace troupe {

// `config` is a file's name or JSON text. The layer must have all other settings already, since a value that
// contradicts one of them is an error. Throws InputError.
void read_deepspeed_file(const GivenValue& config, SettingsLayer& layer);

}  // namespace troupe
