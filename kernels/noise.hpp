// Dropout's random choices. Each depends on a token's key and on coordinates in the whole model, so it is the
// same on every back end and under every layout, and backward can draw it again.
#pragma once

#include <cstdint>

#include "core/view.hpp"

namespace troupe::kernel {

struct Noise {
  View keys;          // [tokens, 1] i32: random bits for each row of the operands.
  uint32_t site = 0;  // Tells a model's dropouts apart.
  float rate = 0;     // The chance of dropping, below 1. At 0 nothing is dropped and `keys` may be absent.
};

}  // namespace troupe::kernel
