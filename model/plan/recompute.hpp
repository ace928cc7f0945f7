// The pass that trades work for memory.
#pragma once

#include "model/plan/tape.hpp"

namespace troupe {

// Makes backward rebuild the activations that have a recipe, into copies of its own, so that their forward
// lifetimes end early. A recipe runs ahead of the whole op that needs it, which lets a collective in it
// overlap that op's other tasks.
//
// With `checkpointing`, backward also rebuilds every other activation that is not kept, by running the
// forward tasks that wrote it.
void insert_recomputation(Tape& tape, bool checkpointing);

}  // namespace troupe
