// The pass that gives every activation its offset in one arena, so that a step allocates nothing.
#pragma once

#include "model/plan/plan.hpp"
#include "model/plan/tape.hpp"

namespace troupe {

// Activations share memory if their lifetimes in the compute lane do not overlap; a collective's operands
// live until it is awaited. Lasting and offloaded activations lie apart, in memory of their own.
struct ArenaSizes {
  int64_t passing = 0;  // Bytes.
  int64_t lasting = 0;
  int64_t host = 0;
};

ArenaSizes place(Tape& tape, const Plan& plan);

// The most bytes of activations that live at one time, which no arena can be smaller than. It needs no plan.
int64_t least_arena(const Tape& tape);

}  // namespace troupe
