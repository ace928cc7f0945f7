// Turns a classifier's labels into the ids of its classes. find_classes is defined beside this.
#pragma once

#include <string>
#include <unordered_map>

#include "io/data/dataset.hpp"
#include "io/data/row_columns.hpp"

namespace troupe {

class ClassIds {
 public:
  // The classes must outlive this.
  explicit ClassIds(const Classes& classes);

  // Throws InputError unless the row's label is one of the classes.
  int32_t of(RowColumns& row) const;

 private:
  const Classes& classes_;
  std::unordered_map<std::string, int32_t> by_name_;
};

}  // namespace troupe
