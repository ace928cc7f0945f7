// Everything that a rank needs to run a model for one purpose. It never changes once it is built.
#pragma once

#include "model/plan/graph.hpp"
#include "model/plan/place.hpp"
#include "model/plan/plan.hpp"
#include "model/plan/sharding.hpp"

namespace troupe {

struct Program {
  Tape tape;
  Plan earlier;  // For each micro-batch of a round but the last.
  Plan last;     // In training, it ends with the update.
  ArenaSizes arena;
};

// Records, differentiates, recomputes, schedules and places, then checks the result in a dry run. Throws
// InputError if the model cannot be split over the groups.
Program build_program(const Model& model, const RecordingOptions& options, const Sharding& sharding);

}  // namespace troupe
