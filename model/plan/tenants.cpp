#include "model/plan/tenants.hpp"

#include "core/error.hpp"
#include "model/plan/adapter.hpp"

namespace troupe {

AdapterLayout::AdapterLayout(std::span<const TenantSite> sites, LoraShape shape) : shape_(shape) {
  const Range rank{0, shape.rank};
  const auto declare = [&](std::vector<Piece> pieces, Parameter::Role role, bool replicated) {
    Parameter parameter{.pieces = std::move(pieces), .role = role, .replicated = replicated};
    parameter.cols = parameter.pieces[0].box.cols.size();
    parameter.rows = parameter.size() / parameter.cols;
    parameters_.all.push_back(std::move(parameter));
  };
  const auto tensor = [](const TenantSite::Branch& branch, char factor, int64_t rows, int64_t cols) {
    return TensorInfo{
        .name = fmt::format("{}{}.lora_{}.weight", adapter_prefix, peft_name(branch.module), factor),
        .shape = {rows, cols}};
  };
  for (const TenantSite& site : sites) {
    first_parameters_.push_back(shape.*site.part ? static_cast<int>(parameters_.all.size()) : -1);
    if (first_parameters_.back() < 0) continue;
    std::vector<Piece> pieces;
    for (const TenantSite::Branch& branch : site.branches)
      pieces.push_back({tensor(branch, 'A', shape.rank, site.inputs), {rank, site.own_inputs}});
    declare(std::exchange(pieces, {}), Parameter::Role::lora_a, !site.splits_inputs);
    for (const TenantSite::Branch& branch : site.branches) {
      for (const Range run : branch.runs)
        pieces.push_back({tensor(branch, 'B', branch.outputs, shape.rank), {run, rank}});
      declare(std::exchange(pieces, {}), Parameter::Role::lora_b, site.splits_inputs);
    }
  }
  parameters_.lay_out();
  TROUPE_ASSERT(parameters_.units.size() == 1);
}

}  // namespace troupe
