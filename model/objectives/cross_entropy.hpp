// The objective of supervised training.
#pragma once

#include "model/layers/head.hpp"

namespace troupe {

// Every target weighs the same. A classifier's evaluation also counts its predictions.
void cross_entropy(Graph& graph, const Head& head);

}  // namespace troupe
