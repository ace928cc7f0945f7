// The objective of the step service: each tenant's TokenLoss, summed over its tokens.
#pragma once

#include "model/layers/head.hpp"

namespace troupe {

// Document::values has each target's kernel::TokenFacts. The first rank of a tensor group yields each
// target's log-probability, and nothing is added to the round's loss, which is nobody's.
void tenant_losses(Graph& graph, const Head& head);

// `earlier` is the log-probability that the client gave. Cross-entropy ignores it.
kernel::TokenFacts facts_for(const TokenLoss& loss, float advantage, float earlier);

// The term whose derivative the ranks take.
double loss_of_token(const TokenLoss& loss, const kernel::TokenFacts& facts, double log_probability);

}  // namespace troupe
