// Where documents share a prompt, a batch has its tokens once. Only the layers that look along a document
// need each document whole. Without sharing, both functions return their input.
#pragma once

#include "model/plan/graph.hpp"

namespace troupe {

// From a row for each of the batch's tokens to one for each token of each document.
Value copy_prompts(Graph& graph, Value shared);

// And back. All copies of a token are equal, so the first stands for them.
Value drop_prompt_copies(Graph& graph, Value whole);

}  // namespace troupe
