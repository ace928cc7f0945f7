#include "model/objectives/policy.hpp"

#include "model/layers/chunked_head.hpp"

namespace troupe {

// A target's weight depends on that target alone, so a chunk's backward follows its forward at once.
Objective policy_objective(const Settings& settings) {
  static_assert(kernel::policy_terms_width == result_width);
  const kernel::PolicyLoss rule{
      .epsilon_low = static_cast<float>(settings.epsilon),
      .epsilon_high = static_cast<float>(settings.epsilon_high.value_or(settings.epsilon)),
      .beta = static_cast<float>(settings.beta.value_or(0)),
      .corrects_bias = settings.use_bias_correction_kl};
  return [rule, temperature = settings.temperature](Graph& graph, const Head& head) {
    graph.needs().rows.values = kernel::token_facts_width;
    const auto& tokens = std::get<TokenHead>(head);
    ChunkedHead chunked(graph, tokens, temperature);
    const Value scores = Targets().numbers(graph, kernel::target_scores_width);
    const Value terms = Targets().numbers(graph, kernel::policy_terms_width);
    const Value weights = Targets().numbers(graph, 1);
    for (const Targets& targets : chunked.chunks()) {
      const ChunkedHead::Chunk chunk = chunked.project(targets, scores);
      const Range rows = targets.range;
      graph.emit(launch(
          {reads(scores.tile(rows)), tokens.reference ? reads(tokens.reference->tile(rows)) : Operand{},
           writes(terms.tile(rows)), writes(weights.tile(rows))},
          [=](const Pass& pass, View own, View reference, View y, View slopes) {
            kernel::PolicyLoss call = rule;
            call.scores = own;
            call.facts = pass.batch.values.row_range(targets.in(pass.shape));
            call.reference = reference;
            call.terms = y;
            call.weights = slopes;
            return call;
          }));
      if (graph.training()) chunked.differentiate(chunk, weights);
    }
    add_to_results(graph, terms, 0);
  };
}

}  // namespace troupe
