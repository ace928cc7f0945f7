#include "model/layers/classifier.hpp"

#include "model/layers/elementwise.hpp"
#include "model/layers/targets.hpp"
#include "model/layers/token_split.hpp"

namespace troupe {

Value first_tokens(Graph& graph, Value hidden) {
  hidden = gather_tokens(graph, hidden);
  const Value output = select_targets(graph, hidden, {});
  graph.on_backward([=, &graph] {
    const Value gradient = graph.new_gradient(hidden);
    graph.emit(zero(gradient));
    add_to_target_tokens(graph, graph.gradient(output), gradient, {});
  });
  return output;
}

void predict_classes(Graph& graph, Value logits) {
  const int64_t classes = logits.width();
  graph.needs().classes = classes;
  const bool counts = graph.tensor().index == 0;
  const bool training = graph.training();
  if (counts && !training) {
    graph.emit(
        launch({reads(logits)}, [=, tallies = graph.prediction_tallies()](const Pass& pass, View scores) {
          return kernel::CountPredictions{scores, pass.batch.labels,
                                          pass.tallies.elements(tallies).reshaped(3, classes)};
        }));
  }
  const Value statistics = graph.like(logits, kernel::logit_statistics_width, DType::f32);
  graph.emit(launch({reads(logits), writes(statistics)}, [=](const Pass& pass, View scores, View result) {
    return kernel::LogitStatistics{scores, 0, pass.batch.labels, result, {classes, pass.fault}};
  }));

  // The loss turns a copy into the gradient, so that recomputing the logits does not count it twice. A
  // replicated value's gradient is summed over the tensor group, so each rank takes its part of the weight.
  const Value gradient = graph.new_gradient(logits);
  graph.emit(copy(logits, gradient));
  const auto ranks = static_cast<float>(graph.tensor().size);
  graph.emit(launch({writes(gradient), reads(statistics)}, [=](const Pass& pass, View scores, View all) {
    return kernel::CrossEntropy{scores,
                                0,
                                pass.batch.labels,
                                all,
                                counts ? pass.loss : View{},
                                training,
                                pass.target_weight / ranks,
                                pass.loss_scale};
  }));
}

}  // namespace troupe
