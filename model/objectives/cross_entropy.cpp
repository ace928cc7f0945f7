#include "model/objectives/cross_entropy.hpp"

#include "model/layers/score_head.hpp"

namespace troupe {

void cross_entropy(Graph& graph, const Head& head) {
  const auto* classifier = std::get_if<ScoreHead>(&head);
  if (classifier != nullptr && !graph.training()) tally_predictions(graph, *classifier);
  add_log_loss(graph, head);
}

}  // namespace troupe
