// Where a family's body ends and an objective begins: a head over the vocabulary, or a row of scores for each
// document.
#pragma once

#include "model/layers/vocabulary.hpp"

namespace troupe {

// A head over the vocabulary. Its logits exist for one chunk of targets at a time, never for a masked token.
struct TokenHead {
  Value hidden;  // split_tokens
  TokenTable table;
  float cap = 0;  // If not zero, a logit x becomes cap · tanh(x / cap).
  std::optional<Value>
      reference;  // Each target's log-probability under the reference model, if there is one.
};

// A classifier's head. It is small, so every tensor rank computes all of it.
struct ScoreHead {
  Value scores;  // replicated
};

using Head = std::variant<TokenHead, ScoreHead>;

// A family's forward function, from ids to its head.
using Body = std::function<Head(Graph&)>;

// Ends a model, by turning what its head gives into the loss.
using Objective = std::function<void(Graph&, const Head&)>;

// split_tokens -> replicated, with a row for each document that starts among this sequence rank's tokens.
Value first_tokens(Graph& graph, Value hidden);

// Likewise for each document's last token that is no padding, or its first if all are.
Value last_tokens(Graph& graph, Value hidden, std::optional<int64_t> padding_id);

// Also notes what targets the model's rows must have.
ScoreHead class_scores(Graph& graph, Value scores, ProblemType problem = ProblemType::single_label);

// Adds -log p(label) of each target to the loss, times its value in the batch column `weights`, if there is
// one. The sum is divided by the number of targets in the global batch. Regression has its squared error
// instead.
void add_log_loss(Graph& graph, const Head& head, std::optional<int64_t> weights = {});

// Replaces the objective in prediction: the first rank of a tensor group yields each of its rows' scores.
void yield_scores(Graph& graph, const Head& head);

}  // namespace troupe
