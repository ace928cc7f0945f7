// Reads the optimizer and scheduler blocks of a DeepSpeed file.
#pragma once

#include "config/compat/deepspeed_block.hpp"

namespace troupe {

// Throws InputError.
void read_update_blocks(DeepSpeedBlock& top);

}  // namespace troupe
