#include "model/objectives/tenant_losses.hpp"

#include <algorithm>
#include <cmath>

#include "model/layers/chunked_head.hpp"

namespace troupe {
namespace {

using LossKind = TokenLoss::Kind;

// On its own policy the ratio is 1, and the slope is that of cross-entropy.
kernel::PolicyLoss policy_loss_for(const TokenLoss& loss) {
  const bool clips = loss.kind == LossKind::ppo || loss.kind == LossKind::cispo;
  return {.epsilon_low = clips ? static_cast<float>(1 - loss.clip_low) : INFINITY,
          .epsilon_high = clips ? static_cast<float>(loss.clip_high - 1) : INFINITY,
          .clips_weight = loss.kind == LossKind::cispo};
}

}  // namespace

void tenant_losses(Graph& graph, const Head& head) {
  graph.needs().rows.values = kernel::token_facts_width;
  ChunkedHead chunked(graph, std::get<TokenHead>(head));
  const Value scores = Targets().numbers(graph, kernel::target_scores_width);
  const Value terms = Targets().numbers(graph, kernel::policy_terms_width);
  const Value weights = Targets().numbers(graph, 1);
  for (const Targets& targets : chunked.chunks()) {
    const ChunkedHead::Chunk chunk = chunked.project(targets, scores);
    if (!graph.training()) continue;
    graph.emit(launch_for_tenants(
        {reads(scores), writes(terms), writes(weights)},
        [=](const Pass& pass, const PassTenant& tenant, const auto& enqueue, View own, View y, View slopes) {
          const Range rows =
              tenant.rows.targets.shifted(-pass.batch.first_target).within(targets.in(pass.shape));
          if (rows.empty()) return;
          kernel::PolicyLoss call = policy_loss_for(tenant.rows.loss);
          call.scores = own.row_range(rows);
          call.facts = pass.batch.values.row_range(rows);
          call.terms = y.row_range(rows);
          call.weights = slopes.row_range(rows);
          enqueue(call);
        }));
    chunked.differentiate(chunk, weights);
  }
  yield_scores(graph, ScoreHead{scores.columns(Range{0, 1}.shifted(kernel::score_log_probability))});
}

kernel::TokenFacts facts_for(const TokenLoss& loss, float advantage, float earlier) {
  constexpr float on_policy = kernel::TokenFacts::on_policy;
  if (advantage == 0) return {};
  if (loss.kind == LossKind::cross_entropy) return {on_policy, advantage, 1};
  return {earlier == on_policy ? std::nextafter(on_policy, 0.0F) : earlier, advantage, 1};
}

double loss_of_token(const TokenLoss& loss, const kernel::TokenFacts& facts, double log_probability) {
  if (facts.share == 0) return 0;
  const double advantage = facts.advantage;
  if (loss.kind == LossKind::cross_entropy) return -advantage * log_probability;
  const double ratio = std::exp(log_probability - facts.old);
  if (loss.kind == LossKind::importance_sampling) return -ratio * advantage;
  const double clipped = std::min(std::max(ratio, loss.clip_low), loss.clip_high);
  return loss.kind == LossKind::ppo ? -std::min(ratio * advantage, clipped * advantage)
                                    : -clipped * advantage * log_probability;
}

}  // namespace troupe
