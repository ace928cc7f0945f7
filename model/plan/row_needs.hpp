// What a model asks of its rows.
#pragma once

#include <cstdint>

#include "config/problem_type.hpp"
#include "io/data/batches/batch.hpp"
#include "kernels/score.hpp"

namespace troupe {

struct RowNeeds {
  int64_t classes = 0;    // The scores of a row. Zero unless the model classifies rows.
  int64_t positions = 0;  // The limit on a row's tokens, if positions are learned.
  int64_t token_types = 1;
  ProblemType problem = ProblemType::single_label;
  RowRules rows;
  bool is_causal = true;         // No token sees a later one.
  bool drops_attention = false;  // It has dropout on attention weights.

  // Unless the problem is single_label.
  kernel::ValueCriterion criterion() const {
    return problem == ProblemType::regression ? kernel::ValueCriterion::squared_error
                                              : kernel::ValueCriterion::sigmoid_cross_entropy;
  }

  // The f64 numbers that a classifier's evaluation adds up: the counts of kernel::CountPredictions, or the
  // sums of kernel::TallyValues and then its targets.
  int64_t prediction_tallies() const {
    return problem == ProblemType::single_label ? 3 * classes : kernel::sums_for(criterion()) * classes + 2;
  }
};

}  // namespace troupe
