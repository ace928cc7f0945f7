// Reads the column of a classifier's labels, whatever they stand for. All of these throw InputError.
#pragma once

#include <functional>

#include "io/data/dataset.hpp"
#include "io/data/formats/row_columns.hpp"

namespace troupe {

constexpr int64_t most_classes = 100'000;

const Json& label_in(RowColumns& row);

// A label is handled as text, so that a table and a JSON file of the same rows agree. A list has none.
std::string label_text(const Json& label);

// Also true of text, as Python, NumPy or PyTorch print a list: [0 1 1], ['a'], (1, 2), {'a'}, tensor([1]).
bool is_label_list(const Json& label);

// The items of a list. Other text is cut at its commas.
std::vector<std::string> label_items(const Json& label);

// Shows `visit` the rows that are not marked as held out, until it returns false. Returns whether it saw all.
// Errors gain the row's file:line.
bool visit_labelled_rows(const DatasetRequest& request,
                         const std::function<bool(RowColumns&, const Record&)>& visit);

[[noreturn]] void refuse_all_left_out(const DatasetRequest& request);

// LABEL_0, LABEL_1, ...
std::vector<std::string> numbered_labels(int64_t count);

// The first few, for a message.
std::string describe_labels(const std::vector<std::string>& names);

}  // namespace troupe
