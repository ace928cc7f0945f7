// A model's figures on held-out rows, for people and as JSON.
#pragma once

#include "job/output/history.hpp"

namespace troupe {

// eval_loss and every other eval_ metric, and a classifier's f1_class and classes.
Json scores_json(const JobResult& result);

// "  eval_accuracy 0.7500  eval_f1 0.6250"
std::string metrics_text(const Metrics& metrics);

// The few by which an objective's progress is judged: "  reward 0.4375  kl 0.0021  length 23.5"
std::string main_metrics_text(const NamedMetrics& metrics, std::string_view prefix = "");

// A classifier's table of classes, and what its F1 is of. Empty for a language model, and for regression.
std::string class_table(const JobResult& result);

}  // namespace troupe
