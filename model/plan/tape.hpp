// A recorded model: its activations and parameters, and the tasks of one micro-batch in order.
#pragma once

#include "model/plan/parameters.hpp"
#include "model/plan/task.hpp"

namespace troupe {

// A row count that follows the batch. It must not shrink as the batch grows.
using Extent = std::function<int64_t(const BatchShape&)>;

struct Activation {
  Extent rows;
  int64_t cols = 0;
  DType dtype = DType::f32;

  // Keeps its contents from pass to pass.
  bool lasting = false;
  std::vector<float> initial;  // For a constant.

  // If set, backward reruns this task instead of keeping the activation. The task writes nothing else.
  std::optional<Task> recipe;

  // Even gradient checkpointing keeps it: it is a block's input, or a gradient.
  bool kept = false;

  // In the arena, once placed.
  int64_t offset = 0;
};

// What a model asks of its rows.
struct RowNeeds {
  int64_t classes = 0;    // Zero unless the model classifies rows.
  int64_t positions = 0;  // The limit on positions, if they are learned.
  int64_t token_types = 1;
};

struct Tape {
  Parameters parameters;
  std::vector<Activation> activations;
  std::vector<Task> tasks;
  size_t forward_tasks = 0;
  // The units whose output is probed, in forward order. A probe is a number that is finite if the output is.
  std::vector<int> probes;
  RowNeeds needs;
  std::vector<TargetColumn> columns;  // The columns that each batch must have.
  BatchShape capacity;
  std::optional<Value> logits;  // In generation.

  // What passes add up beside the loss: the probes, then kernel::CountPredictions' counts.
  Range prediction_tallies() const { return Range{0, 3 * needs.classes}.shifted(std::ssize(probes)); }

  // The f64 numbers that the world sums in each round: kernel::StepTotals, the tallies, and each trained
  // unit's share of the squared norm.
  Range tally_totals() const {
    return Range{0, prediction_tallies().end}.shifted(sizeof(kernel::StepTotals) / sizeof(double));
  }
  Range unit_totals() const {
    return Range{0, std::ssize(parameters.trained_units())}.shifted(tally_totals().end);
  }
};

}  // namespace troupe
