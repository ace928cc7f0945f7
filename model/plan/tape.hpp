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

  // If there is one, backward runs this again instead of keeping the activation. It writes nothing else.
  std::optional<Task> recipe;

  // Even gradient checkpointing keeps it: it is a block's input, or a gradient.
  bool kept = false;

  // In the arena, once placed.
  int64_t offset = 0;
};

struct Tape {
  Parameters parameters;
  std::vector<Activation> activations;
  std::vector<Task> tasks;
  size_t forward_tasks = 0;
  BatchShape capacity;
  DType dtype = DType::f32;     // Of the working weights. Their gradients are f32.
  std::optional<Value> logits;  // In generation.
};

}  // namespace troupe
