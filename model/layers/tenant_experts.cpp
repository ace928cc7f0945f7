#include "model/layers/tenant_experts.hpp"

namespace troupe {
namespace {

using TenantEnqueue = Task::LaunchForTenants::Enqueue;

bool adapts_stack(const PassTenant& tenant, int site) {
  return tenant.layout != nullptr && tenant.layout->adapts(site);
}

// A tenant's rows lie dense, whatever its rank is.
View at_own_rank(const PassTenant& tenant, View narrow) {
  return narrow.reshaped(narrow.rows, tenant.layout->shape().rank);
}

}  // namespace

std::optional<int> declare_stack_site(Graph& graph, Features experts, Features inputs,
                                      const Projection& outputs, Placement placement) {
  if (!graph.has_tenants()) return std::nullopt;
  const std::string stack = peft_name(outputs.name);
  const std::set<std::string> adapted{module_of(stack) + ".down_proj"};
  return graph.declare_site({&LoraShape::mlp,
                             inputs.total,
                             inputs.own,
                             placement == Placement::partial,
                             {{wrapper_of(stack, adapted), outputs.outputs, outputs.runs}},
                             stack,
                             experts.total,
                             experts.own,
                             group_of_experts(graph)});
}

// No tenant has fewer than one document.
TenantSlots::TenantSlots(Graph& graph, Value chosen)
    : chosen_(chosen),
      offsets_(graph.value([rows = graph.options().capacity.documents * graph.expert().size *
                                   (chosen.width() + 1)](const BatchShape&) { return rows; },
                           1, chosen.placement, DType::i32)) {}

Task TenantSlots::apart(const Graph& graph, Task task) const {
  const BatchShape any{.tokens = 1024};
  std::vector<int64_t> rows_per_token;  // By operand.
  for (const Operand& operand : task.operands) {
    const bool follows_tokens = operand.source == Operand::Source::value && operand.id != offsets_.id;
    rows_per_token.push_back(follows_tokens ? graph.rows_of({operand.id})(any) / graph.rows_of(chosen_)(any)
                                            : 0);
  }
  const auto offsets =
      std::ranges::find_if(task.operands,
                           [this](const Operand& operand) {
                             return operand.source == Operand::Source::value && operand.id == offsets_.id;
                           }) -
      task.operands.begin();
  task.action = Task::LaunchForTenants{
      [=, action = task.action, offset_rows = chosen_.width() + 1](const Pass& pass, const PassTenant& tenant,
                                                                   const TenantEnqueue& enqueue,
                                                                   std::span<const View> all) {
        std::vector<View> own(all.begin(), all.end());
        for (int64_t i = 0; i < std::ssize(own); ++i) {
          if (i == offsets)
            own[i] = own[i].row_range(Range{tenant.index, tenant.index + 1}.scaled(offset_rows));
          if (rows_per_token[i] > 0)
            own[i] = own[i].row_range(tenant.rows.tokens.scaled(rows_per_token[i]).within({0, own[i].rows}));
        }
        if (const auto* once = std::get_if<Task::Launch>(&action)) return enqueue(once->bind(pass, own));
        std::get<Task::LaunchForTenants>(action).bind(pass, tenant, enqueue, own);
      },
      &Pass::tenants_at_experts};
  return task;
}

TenantStackLora::TenantStackLora(Graph& graph, int site, const TenantSlots& slots, const SlotValue& input)
    : site_(site),
      slots_(slots),
      narrow_(graph.like(input.tokens.value_or(input.value), graph.options().max_tenant_rank,
                         graph.options().dtype)) {
  multiply(graph, input, Factor::a, true, narrow_);
}

void TenantStackLora::add_to(Graph& graph, Value output) const {
  multiply(graph, {narrow_}, Factor::b, true, output);
}

void TenantStackLora::add_input_gradient(Graph& graph, const SlotValue& output_gradient, Value sum) {
  output_gradient_ = output_gradient;
  narrow_gradient_ = graph.like(narrow_);
  multiply(graph, output_gradient, Factor::b, false, narrow_gradient_);
  multiply(graph, {narrow_gradient_}, Factor::a, false, sum);
}

void TenantStackLora::add_weight_gradients(Graph& graph, const SlotValue& input) const {
  add_gradient(graph, Factor::a, input, narrow_gradient_);
  add_gradient(graph, Factor::b, output_gradient_, narrow_);
}

void TenantStackLora::multiply(Graph& graph, const SlotValue& input, Factor factor, bool is_forward,
                               Value output) const {
  const bool narrows = (factor == Factor::a) == is_forward;
  const auto bind = [=, site = site_](const Pass&, const PassTenant& tenant, const TenantEnqueue& enqueue,
                                      View starts, View x, View rows, View y) {
    if (!adapts_stack(tenant, site)) return;
    const Parameter& matrices = factor == Factor::a ? tenant.layout->a(site) : tenant.layout->b(site, 0);
    enqueue(kernel::GroupedMatmul{.offsets = starts,
                                  .input = {narrows ? x : at_own_rank(tenant, x), rows},
                                  .weights = matrices.view_in(tenant.weights),
                                  .transposed = is_forward,
                                  .output = narrows ? at_own_rank(tenant, y) : y,
                                  .accumulate = !narrows,
                                  .scale = narrows ? tenant.layout->scale() : 1});
  };
  graph.emit(slots_.apart(
      graph, launch_for_tenants(
                 {reads(slots_.offsets()), reads(input.value), reads(input.tokens), writes(output)}, bind)));
}

void TenantStackLora::add_gradient(Graph& graph, Factor factor, const SlotValue& wide, Value narrow) const {
  const auto bind = [=, site = site_](const Pass&, const PassTenant& tenant, const TenantEnqueue& enqueue,
                                      View starts, View x, View rows, View y, View /*marker*/) {
    if (!adapts_stack(tenant, site)) return;
    const Parameter& matrices = factor == Factor::a ? tenant.layout->a(site) : tenant.layout->b(site, 0);
    kernel::GroupedWeightGradient call{
        starts, y.rows, {at_own_rank(tenant, y)}, {x, rows}, matrices.view_in(tenant.gradient), true};
    if (factor == Factor::b) std::swap(call.a, call.b);
    enqueue(call);
  };
  graph.emit(slots_.apart(graph, launch_for_tenants({reads(slots_.offsets()), reads(wide.value),
                                                     reads(wide.tokens), reads(narrow), adds_to_tenants()},
                                                    bind)));
}

}  // namespace troupe
