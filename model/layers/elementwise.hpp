// Tasks on values of one shape, from which ops and their derivatives are put together.
#pragma once

#include "model/plan/task.hpp"

namespace troupe {

// It converts if the types differ.
Task copy(Value from, Value to);

// `sum` may be either term.
Task add(Value first, Value second, Value sum);

// In place.
Task multiply_by(Value value, double factor);

}  // namespace troupe
