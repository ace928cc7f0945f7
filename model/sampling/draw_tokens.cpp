#include "model/sampling/draw_tokens.hpp"

#include "model/layers/linear_map.hpp"
#include "model/layers/targets.hpp"
#include "model/layers/tenant_lora.hpp"
#include "model/layers/token_split.hpp"

namespace troupe {
namespace {

// The logits of all ids, for this tensor rank's share of the targets.
Value whole_logits(Graph& graph, const TokenHead& head) {
  const Axis tensor = graph.tensor();
  const Partition ids = feature_shares(graph, head.table.ids.total);
  const Value selected = select_targets(graph, gather_tokens(graph, head.hidden), {});
  const int64_t width = round_up(ids.largest(), feature_grain(ids.largest()));
  const Value own = graph.value(Targets().rows(), width, Placement::split_columns);
  graph.emit(
      LinearMap(graph, head.table.weight).project(selected, own.columns({0, graph[head.table.weight].rows})));
  if (head.table.factors) LoraBranches(graph, *head.table.factors, selected, own);
  if (head.table.tenant_site) TenantLora(graph, *head.table.tenant_site, selected, own);
  if (tensor.size == 1) return own.columns(ids[0]);

  const Value parts = graph.value(Targets().rows(tensor.size), width, Placement::replicated);
  graph.emit(exchange(GroupKind::tensor, {reads(own), writes(parts)}, [=](const Pass&, View part, View all) {
    return Collective::all_gather(part, all, {all.size(), tensor.size});
  }));
  const Value whole =
      graph.value([=](const BatchShape& shape) { return tensor.share_of(shape.targets).size(); },
                  round_up(ids.total, feature_grain(ids.total)), Placement::split_tokens);
  for (int64_t part = 0; part < tensor.size; ++part) {
    graph.emit(
        launch({reads(parts.columns({0, ids[part].size()})), writes(whole.columns(ids[part]))},
               [=](const Pass& pass, View all, View y) {
                 const int64_t targets = pass.shape.targets;
                 return kernel::Copy{all.row_range(tensor.share_of(targets).shifted(part * targets)), y};
               }));
  }
  return whole.columns({0, ids.total});
}

// `targets` are among this sequence rank's, and `logits` has this tensor rank's share of those.
kernel::SampleTokens draw_call(const Pass& pass, Axis tensor, Range targets, View logits, SamplingRule rule,
                               float cap) {
  const Range own = tensor.share_of(pass.shape.targets);
  const Range drawn = targets.within(own);
  const int64_t first = pass.shape.documents - pass.shape.decoded + pass.batch.first_target;
  return {logits.row_range(drawn.shifted(-own.begin)),
          pass.batch.target_keys.row_range(drawn),
          pass.results.row_range(drawn.shifted(first)).col_range({drawn_id, drawn_log_probability + 1}),
          static_cast<float>(rule.temperature),
          rule.top_k,
          static_cast<float>(rule.top_p),
          cap};
}

}  // namespace

void draw_tokens(Graph& graph, const Head& head) {
  const auto& tokens = std::get<TokenHead>(head);
  const Operand all = reads(whole_logits(graph, tokens));
  const Axis tensor = graph.tensor();
  const float cap = tokens.cap;
  if (!graph.has_tenants()) {
    return graph.emit(launch({all}, [=, rule = graph.options().sampling](const Pass& pass, View logits) {
      return draw_call(pass, tensor, every_row, logits, rule, cap);
    }));
  }
  graph.emit(launch_for_tenants(
      {all}, [=](const Pass& pass, const PassTenant& tenant, const auto& enqueue, View logits) {
        enqueue(draw_call(pass, tensor, tenant.rows.targets.shifted(-pass.batch.first_target), logits,
                          tenant.rows.sampling, cap));
      }));
}

}  // namespace troupe
