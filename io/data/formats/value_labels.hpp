// Turns a row's label into one number for each score: in regression, and with several labels a row.
#pragma once

#include "io/data/formats/class_labels.hpp"

namespace troupe {

// find_classes for those two problems. Without a problem_type, single numbers are for regression, and lists
// are labels.
Classes find_value_labels(const DatasetRequest& request, const std::vector<std::string>& model_labels,
                          bool model_has_head);

// Throws InputError unless the row's label suits the classes.
std::vector<float> values_of(RowColumns& row, const Classes& classes, const ClassIds& ids);

}  // namespace troupe
