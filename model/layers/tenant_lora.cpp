#include "model/layers/tenant_lora.hpp"

namespace troupe {
namespace {

using Enqueue = Task::LaunchForTenants::Enqueue;

View branch_of(const PassTenant& tenant, View narrow, int64_t branch) {
  return narrow.col_range(Range{branch, branch + 1}.scaled(tenant.layout->shape().rank));
}

}  // namespace

Range TenantLora::Place::rows_of(const Pass& pass, const PassTenant& tenant, View all) const {
  if (tenant.layout == nullptr || !tenant.layout->adapts(site)) return {};
  const Range own = is_head ? tenant.rows.targets.shifted(-pass.batch.first_target)
                            : tenant.rows.tokens.shifted(-sequence.share_of(pass.shape.tokens).begin);
  return own.shifted(-first_row).within({0, all.rows});
}

View TenantLora::Place::narrow_of(const PassTenant& tenant, View all, Range rows) const {
  return all.row_range(rows).reshaped(rows.size(), tenant.layout->a(site).rows);
}

TenantLora::TenantLora(Graph& graph, int site, Value input, Value output, Range tile)
    : place_{site, graph.site(site).part == &LoraShape::head, graph.sequence(), tile.begin}, input_(input) {
  Range columns;
  for (const TenantSite::Branch& branch : graph.site(site).branches) {
    columns.begin = columns.end;
    for (const Range run : branch.runs) columns.end += run.size();
    place_.columns.push_back(columns);
  }
  const int64_t widest = std::ssize(place_.columns) * graph.options().max_tenant_rank;
  narrow_ = graph.like(input, round_up(widest, feature_grain(widest)));
  graph.emit(launch_for_tenants(
      {reads(input), writes(narrow_)}, [place = place_](const Pass& pass, const PassTenant& tenant,
                                                        const Enqueue& enqueue, View x, View narrow) {
        const Range rows = place.rows_of(pass, tenant, x);
        if (rows.empty()) return;
        enqueue(kernel::Matmul{.a = x.row_range(rows),
                               .b = tenant.layout->a(place.site).view_in(tenant.weights),
                               .transpose_b = true,
                               .c = place.narrow_of(tenant, narrow, rows),
                               .scale = tenant.layout->scale()});
      }));
  graph.emit(launch_for_tenants(
      {reads(narrow_), writes(output)}, [place = place_](const Pass& pass, const PassTenant& tenant,
                                                         const Enqueue& enqueue, View narrow, View y) {
        const Range rows = place.rows_of(pass, tenant, y);
        for (int64_t i = 0; !rows.empty() && i < std::ssize(place.columns); ++i) {
          enqueue(kernel::Matmul{.a = branch_of(tenant, place.narrow_of(tenant, narrow, rows), i),
                                 .b = tenant.layout->b(place.site, i).view_in(tenant.weights),
                                 .transpose_b = true,
                                 .c = y.row_range(rows).col_range(place.columns[i]),
                                 .accumulate = true});
        }
      }));
}

void TenantLora::add_input_gradient(Graph& graph, Value output_gradient, Value sum) const {
  const Value narrow_gradient = graph.new_contribution(narrow_);
  graph.emit(launch_for_tenants({reads(output_gradient), writes(narrow_gradient)},
                                [place = place_](const Pass& pass, const PassTenant& tenant,
                                                 const Enqueue& enqueue, View dy, View narrow) {
                                  const Range rows = place.rows_of(pass, tenant, dy);
                                  for (int64_t i = 0; !rows.empty() && i < std::ssize(place.columns); ++i) {
                                    enqueue(kernel::Matmul{
                                        .a = dy.row_range(rows).col_range(place.columns[i]),
                                        .b = tenant.layout->b(place.site, i).view_in(tenant.weights),
                                        .c = branch_of(tenant, place.narrow_of(tenant, narrow, rows), i),
                                        .scale = tenant.layout->scale()});
                                  }
                                }));
  graph.emit(launch_for_tenants(
      {reads(narrow_gradient), writes(sum)}, [place = place_](const Pass& pass, const PassTenant& tenant,
                                                              const Enqueue& enqueue, View narrow, View dx) {
        const Range rows = place.rows_of(pass, tenant, dx);
        if (rows.empty()) return;
        enqueue(kernel::Matmul{.a = place.narrow_of(tenant, narrow, rows),
                               .b = tenant.layout->a(place.site).view_in(tenant.weights),
                               .c = dx.row_range(rows),
                               .accumulate = true});
      }));
}

void TenantLora::add_weight_gradients(Graph& graph, Value output_gradient) const {
  graph.emit(launch_for_tenants(
      {reads(output_gradient), reads(narrow_), reads(graph.gradient(narrow_)), reads(input_),
       adds_to_tenants()},
      [place = place_](const Pass& pass, const PassTenant& tenant, const Enqueue& enqueue, View dy,
                       View narrow, View narrow_gradient, View x, View /*marker*/) {
        const Range rows = place.rows_of(pass, tenant, x);
        if (rows.empty()) return;
        const auto add = [&](View left, View right, const Parameter& factor) {
          enqueue(kernel::Matmul{.a = left,
                                 .transpose_a = true,
                                 .b = right,
                                 .c = factor.view_in(tenant.gradient),
                                 .accumulate = true});
        };
        for (int64_t i = 0; i < std::ssize(place.columns); ++i) {
          add(dy.row_range(rows).col_range(place.columns[i]),
              branch_of(tenant, place.narrow_of(tenant, narrow, rows), i), tenant.layout->b(place.site, i));
        }
        add(place.narrow_of(tenant, narrow_gradient, rows), x.row_range(rows), tenant.layout->a(place.site));
      }));
}

}  // namespace troupe
