// Turns a classifier's labels into the ids of its classes. class_labels.cpp also defines find_classes.
#pragma once

#include <string>
#include <unordered_map>

#include "io/data/dataset.hpp"
#include "io/data/formats/row_columns.hpp"

namespace troupe {

class ClassIds {
 public:
  // The classes must outlive this. Unless `exactly`, a label may spell its class in another way.
  ClassIds(const Classes& classes, bool exactly);

  // Throws InputError if the label matches more than one class.
  std::optional<int32_t> named(const std::string& label) const;

  // Throws InputError unless the row's label is one of the classes.
  int32_t of(RowColumns& row, const Record& record) const;

 private:
  const Classes& classes_;
  std::unordered_map<std::string, int32_t> by_name_;
  std::unordered_multimap<std::string, int32_t> by_key_;
};

// Whether the row has the datasets library's mark for a missing label.
bool is_unlabelled(RowColumns& row, const Record& record);

}  // namespace troupe
