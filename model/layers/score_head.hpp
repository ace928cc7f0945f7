// The parts of a classifier's head that a language model has no use for: pooling, and losses on numbers.
#pragma once

#include "model/layers/head.hpp"

namespace troupe {

// Like first_tokens, with the mean over all of a document's tokens, on whichever sequence ranks they lie.
Value mean_of_tokens(Graph& graph, Value hidden);

// add_log_loss for regression and for several labels a row. A row's loss is the mean over its scores.
void add_value_loss(Graph& graph, const ScoreHead& head, std::optional<int64_t> weights);

// Adds the predictions to the tallies that model/scores.hpp reads.
void tally_predictions(Graph& graph, const ScoreHead& head);

}  // namespace troupe
