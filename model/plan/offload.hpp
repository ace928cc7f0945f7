// The pass that trades copies for memory: blocks' inputs wait for backward in host memory.
#pragma once

#include <optional>
#include <string>

#include "model/plan/tape.hpp"

namespace troupe {

// Stores each block's input while that block runs forward, and fetches it while the next block runs backward.
// The last block's input and the head's stay, since backward needs them first. It follows recomputation.
void offload_block_inputs(Tape& tape);

// What the largest micro-batch stores, and later fetches.
int64_t offloaded_bytes(const Tape& tape);

// The dry run of a placed tape's transfers. Says what is wrong if one is never awaited, if it fetches what
// was not stored, or if another task uses its memory meanwhile.
std::optional<std::string> find_transfer_flaw(const Tape& tape);

}  // namespace troupe
