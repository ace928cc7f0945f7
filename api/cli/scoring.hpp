// A model's figures on held-out rows, for people and as JSON.
#pragma once

#include "job/output/history.hpp"

namespace troupe {

// eval_loss, and a classifier's metrics, f1_class and classes.
Json scores_json(const JobResult& result);

// "  eval_accuracy 0.7500  eval_f1 0.6250"
std::string metrics_text(const Metrics& metrics);

// A classifier's table of classes, and what its F1 is of. Empty for a language model, and for regression.
std::string class_table(const JobResult& result);

}  // namespace troupe
