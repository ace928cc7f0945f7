// What takes the objective's place in sampling.
#pragma once

#include "model/layers/head.hpp"

namespace troupe {

// The results of a decoded document.
enum DrawnResult : int64_t { drawn_id = 1, drawn_log_probability };

// Draws the next token of each decoded document, by the graph's SamplingRule or by its tenant's.
void draw_tokens(Graph& graph, const Head& head);

}  // namespace troupe
