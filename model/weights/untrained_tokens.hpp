// Finds tokens that a frozen head cannot be brought to predict. A base model has often never seen its chat
// tokens, whose rows then equal those of unused ids. Whatever an adapter does, such tokens get the same
// logit.
#pragma once

#include <span>

#include "model/weights/starting_weights.hpp"

namespace troupe {

struct UntrainedToken {
  int32_t id = 0;
  int32_t twin = 0;  // An id with the same row.
};

// Finds nothing if the head is trained. The model must be able to emit `end_ids`, so those count as untrained
// even with a near twin. `other_ids` need an exact twin, since they may occur only in prompts.
std::optional<UntrainedToken> find_untrained_token(const Parameters& parameters, StartingWeights& weights,
                                                   std::span<const int32_t> end_ids,
                                                   std::span<const int32_t> other_ids);

}  // namespace troupe
