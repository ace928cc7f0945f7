#include "model/plan/tenants.hpp"

#include <fmt/core.h>

#include "model/plan/adapter.hpp"

namespace troupe {

AdapterLayout::AdapterLayout(std::span<const TenantSite> sites, LoraShape shape) : shape_(shape) {
  const Range rank{0, shape.rank};
  const auto name_of_factor = [](const TenantSite::Branch& branch, char factor) {
    return fmt::format("{}{}.lora_{}.weight", adapter_prefix, peft_name(branch.module), factor);
  };
  for (const TenantSite& site : sites) {
    first_parameters_.push_back(shape.*site.part ? static_cast<int>(parameters_.all.size()) : -1);
    if (first_parameters_.back() < 0) continue;
    std::vector<Piece> pieces;
    const auto declare = [&](Parameter::Role role, bool replicated) {
      Parameter parameter{std::exchange(pieces, {}), role, replicated};
      parameter.kind.group = site.group;
      parameter.cols = parameter.pieces[0].box.cols.size();
      parameter.rows = parameter.size() / parameter.cols;
      parameters_.all.push_back(std::move(parameter));
    };
    const Range own = site.experts > 0 ? site.own_experts : Range{0, 1};
    for (const TenantSite::Branch& branch : site.branches) {
      const TensorInfo a{name_of_factor(branch, 'A'),
                         DType::f32,
                         {std::max<int64_t>(site.experts, 1) * shape.rank, site.inputs}};
      pieces.push_back({a, {own.scaled(shape.rank), site.own_inputs}});
    }
    declare(Parameter::Role::lora_a, !site.splits_inputs);
    for (const TenantSite::Branch& branch : site.branches) {
      TensorInfo b{name_of_factor(branch, 'B'), DType::f32, {branch.outputs, shape.rank}};
      if (site.experts > 0) b.shape.insert(b.shape.begin(), site.experts);
      for (int64_t expert = own.begin; expert < own.end; ++expert) {
        for (const Range run : branch.runs)
          pieces.push_back({b, {run.shifted(expert * branch.outputs), rank}});
      }
      declare(Parameter::Role::lora_b, site.splits_inputs);
    }
  }
  parameters_.lay_out();
  for (const Unit& unit : parameters_.units) {
    const int64_t first = parts_[0].elements.end;
    parts_[unit.kind.group == GroupKind::data ? 0 : 1] = {{first, first + unit.size},
                                                          unit.replicated.shifted(first)};
  }
  if (parts_[1].elements.empty())
    parts_[1].elements = parts_[1].replicated = {parts_[0].elements.end, parts_[0].elements.end};
  for (Parameter& parameter : parameters_.all) parameter.offset += part(parameter.kind.group).elements.begin;
}

}  // namespace troupe
