// A language model's head and its loss, with the vocabulary split over the tensor group.
#pragma once

#include "model/layers/vocabulary.hpp"

namespace troupe {

// Ends a model. It adds the targets' cross-entropy to the pass's loss, a chunk of targets at a time, so
// logits exist for one chunk only and never for a masked token. In generation it yields the logits instead.
void predict_tokens(Graph& graph, Value hidden, const TokenTable& head);

}  // namespace troupe
