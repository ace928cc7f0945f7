// Ops that treat each element alone. Operands have one placement, which the result shares.
#pragma once

#include <string>

#include "model/plan/graph.hpp"

namespace troupe {

// A one-dimensional tensor, named in full, of which every tensor rank holds all.
Weight replicated_vector(Graph& graph, const std::string& tensor, int64_t size, Parameter::Role role);

Value activate(Graph& graph, Value input, kernel::Function function);

// function(gate) · up. Backward computes it again.
Value gated(Graph& graph, kernel::Function function, Value gate, Value up);

Value plus(Graph& graph, Value first, Value second);

// input · factor. A factor of 1 gives the input itself.
Value times(Graph& graph, Value input, double factor);

// input · factor · the elements `part` of a vector, which are one for each column or one for all.
Value times(Graph& graph, Value input, Weight vector, Range part, double factor = 1);

// Each row times its element of `factors`, which has one column.
Value times_rows(Graph& graph, Value input, Value factors);

}  // namespace troupe
