#include "model/objectives/preference.hpp"

#include <bit>
#include <map>

#include "model/layers/chunked_head.hpp"

namespace troupe {
namespace {

constexpr int64_t preference_facts_width = kernel::document_facts_width + 1;

Value for_documents(Graph& graph, DType dtype) {
  return graph.value([](const BatchShape& shape) { return shape.documents; }, 1, Placement::replicated,
                     dtype);
}

Value sums_of_documents(Graph& graph, Value terms) {
  const Value sums = for_documents(graph, DType::f64);
  graph.emit(zero(sums));
  graph.emit(launch({reads(terms), writes(sums)}, [](const Pass& pass, View x, View y) {
    return kernel::SumTargets{x, pass.batch.first_target, pass.batch.target_offsets, y};
  }));
  if (graph.sequence().size > 1) {
    graph.emit(exchange(GroupKind::sequence, {writes(sums)},
                        [](const Pass&, View all) { return Collective::all_reduce(all); }));
  }
  return sums;
}

// All ranks of a batch group work out the same losses, and one adds them to the results.
Value slopes_of_documents(Graph& graph, Value sums, const kernel::PreferenceRule& rule, float scale,
                          bool scales_loss) {
  const bool counts = graph.tensor().index == 0 && graph.sequence().index == 0;
  const Value slopes = for_documents(graph, DType::f32);
  graph.emit(launch({reads(sums), writes(slopes)}, [=](const Pass& pass, View x, View y) {
    return kernel::PreferenceLoss{rule,
                                  x,
                                  pass.batch.facts.col_range({0, kernel::document_facts_width}),
                                  counts ? pass.results.col_range({result_loss, result_loss + 1}) : View{},
                                  y,
                                  scale,
                                  scales_loss ? pass.loss_scale : nullptr};
  }));
  return slopes;
}

Value for_each_target(Graph& graph, Value of_documents) {
  const Value copies = Targets().numbers(graph, 1);
  graph.emit(launch({reads(of_documents), writes(copies)}, [](const Pass& pass, View x, View y) {
    return kernel::GatherRows{x, 0, pass.batch.target_documents, y, {x.rows, pass.fault}};
  }));
  return copies;
}

// A target's weight depends on its whole document, so the head makes one pass for the sums and another for
// backward. The first chunk ends the one and begins the other, and so keeps its logits.
void prefer(Graph& graph, const TokenHead& head, const kernel::PreferenceRule& rule) {
  ChunkedHead chunked(graph, head);
  const std::vector<Targets> targets = chunked.chunks();
  const Value scores = Targets().numbers(graph, kernel::target_scores_width);
  std::vector<ChunkedHead::Chunk> chunks(targets.size());
  for (size_t index = targets.size(); index-- > 0;) chunks[index] = chunked.project(targets[index], scores);
  add_to_results(graph, scores, result_sum);
  const Value slopes =
      slopes_of_documents(graph, sums_of_documents(graph, scores.columns({0, 1})), rule, -1, false);
  if (!graph.training()) return;

  graph.emit(launch({writes(slopes)}, [](const Pass& pass, View sum) {
    return kernel::Add{pass.batch.facts.col_range({kernel::document_facts_width, preference_facts_width}),
                       sum};
  }));
  const Value weights = for_each_target(graph, slopes);
  for (size_t index = 0; index < chunks.size(); ++index)
    chunked.differentiate(index == 0 ? chunks[0] : chunked.project_again(chunks[index]), weights);
}

// A replicated value's gradient is summed over the tensor group, so each rank takes its part.
void prefer(Graph& graph, const ScoreHead& head, const kernel::PreferenceRule& rule) {
  add_to_results(graph, head.scores, result_sum);
  const Value slopes = slopes_of_documents(graph, sums_of_documents(graph, head.scores), rule,
                                           1 / static_cast<float>(graph.tensor().size), true);
  if (graph.training()) graph.emit(copy(for_each_target(graph, slopes), graph.new_contribution(head.scores)));
}

}  // namespace

std::vector<float> PreferenceFacts::numbers() const {
  const auto all = std::bit_cast<std::array<float, preference_facts_width>>(*this);
  return {all.begin(), all.end()};
}

kernel::PreferenceRule preference_rule_of(const Settings& settings) {
  using enum kernel::Preference;
  const std::map<std::string_view, kernel::Preference> named{{"sigmoid", sigmoid},
                                                             {"robust", robust},
                                                             {"hinge", hinge},
                                                             {"ipo", ipo},
                                                             {"sigmoid_norm", sigmoid_norm},
                                                             {"sft", sft},
                                                             {"apo_zero", apo_zero},
                                                             {"apo_down", apo_down},
                                                             {"kto_pair", kto_pair},
                                                             {"kto", kto},
                                                             {"apo_zero_unpaired", apo_zero_unpaired}};
  kernel::PreferenceRule rule{.beta = settings.beta.value_or(0),
                              .label_smoothing = settings.label_smoothing,
                              .centring = settings.center_rewards_coefficient};
  if (settings.goal() == Goal::reward) {
    rule.weights[static_cast<size_t>(bradley_terry)] = 1;
    return rule;
  }
  const std::vector<double> weights = weights_in(settings.loss_weights, settings.loss_type.size());
  for (size_t index = 0; index < weights.size(); ++index)
    rule.weights[static_cast<size_t>(named.at(settings.loss_type[index]))] += weights[index];
  return rule;
}

Objective preference_objective(const kernel::PreferenceRule& rule) {
  return [rule](Graph& graph, const Head& head) {
    graph.needs().rows.values = 0;
    graph.needs().rows.facts = preference_facts_width;
    std::visit([&](const auto& kind) { prefer(graph, kind, rule); }, head);
  };
}

}  // namespace troupe
