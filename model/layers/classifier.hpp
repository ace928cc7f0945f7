// The two ends of a sequence classifier's head. It is small, so every tensor rank computes all of it.
#pragma once

#include "model/plan/graph.hpp"

namespace troupe {

// split_tokens -> replicated, with a row for each document that starts among this sequence rank's tokens.
Value first_tokens(Graph& graph, Value hidden);

// Ends a model. It adds the rows' cross-entropy to the pass's loss, and in evaluation counts the predictions.
void predict_classes(Graph& graph, Value logits);

}  // namespace troupe
