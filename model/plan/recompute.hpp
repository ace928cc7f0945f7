// The pass that trades work for memory.
#pragma once

#include "model/plan/tape.hpp"

namespace troupe {

// Makes backward rebuild the activations that have a recipe, into copies of its own, so that their forward
// lifetimes end early. A recipe runs ahead of the whole op that needs it, which lets a collective in it
// overlap that op's other tasks.
void insert_recomputation(Tape& tape);

}  // namespace troupe
