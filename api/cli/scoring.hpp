// A model's figures on held-out rows, for people and as JSON.
#pragma once

#include "job/output/history.hpp"

namespace troupe {

// eval_loss, and a classifier's eval_accuracy, eval_f1, f1_class and classes.
Json scores_json(const JobResult& result);

// A classifier's table of classes, and what its F1 is of. Empty for a language model.
std::string class_table(const JobResult& result);

}  // namespace troupe
