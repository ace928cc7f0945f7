#include "model/objectives/cross_entropy.hpp"

namespace troupe {

void cross_entropy(Graph& graph, const Head& head) {
  const auto* classifier = std::get_if<ScoreHead>(&head);
  if (classifier != nullptr && !graph.training() && graph.tensor().index == 0) {
    graph.emit(launch(
        {reads(classifier->scores)}, [tallies = graph.prediction_tallies()](const Pass& pass, View scores) {
          return kernel::CountPredictions{scores, pass.batch.labels,
                                          pass.tallies.elements(tallies).reshaped(3, scores.cols)};
        }));
  }
  add_log_loss(graph, head);
}

}  // namespace troupe
