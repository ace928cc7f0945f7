#include "model/plan/traffic.hpp"

#include "core/overloaded.hpp"

namespace troupe {
namespace {

View unbacked(DType dtype, int64_t size) { return View::vector(nullptr, dtype, size); }

PlannedCall call_of(const Tape& tape, const Task& task) {
  std::vector<View> views;
  for (const Operand& operand : task.operands) {
    const Activation& activation = tape.activations[operand.id];
    views.push_back(
        View::matrix(nullptr, activation.dtype, activation.rows(tape.capacity), operand.cols.size()));
  }
  const auto& exchange = std::get<Task::Exchange>(task.action);
  return {exchange.group, exchange.bind({.shape = tape.capacity}, views)};
}

}  // namespace

std::vector<PlannedCall> planned_calls(const Tape& tape, const Plan& plan, const Sharding& sharding) {
  const std::vector<Unit>& units = tape.parameters.units;
  std::vector<PlannedCall> calls(plan.tickets);
  const auto note = Overloaded{
      [&](compute_lane::Request request) { calls[request.ticket] = call_of(tape, tape.tasks[request.task]); },
      [&](shard_lane::Gather gather) {
        const Unit& unit = units[gather.unit];
        calls[gather.ticket] = {
            unit.kind.group, sharding.gather(unit, unbacked(unit.kind.storage, sharding.shard(unit).size()),
                                             unbacked(unit.kind.storage, unit.size))};
      },
      [&](shard_lane::Reduce reduce) {
        const Unit& unit = units[reduce.unit];
        calls[reduce.ticket] = {unit.kind.group,
                                sharding.reduce(unit, unbacked(DType::f32, unit.size),
                                                unbacked(DType::f32, sharding.shard(unit).size()))};
      },
      [&](shard_lane::SumReplicas sum) {
        calls[sum.ticket] = {GroupKind::tensor,
                             Collective::all_reduce(unbacked(DType::f32, units[sum.unit].replicated.size()))};
      },
      [&](optimizer_lane::Total total) {
        calls[total.ticket] = {GroupKind::world,
                               Collective::all_reduce(unbacked(DType::f64, tape.unit_totals().end))};
      },
      [](const auto& /*local*/) {},
  };
  for (const auto& instruction : plan.compute) std::visit(note, instruction);
  for (const auto& instruction : plan.shards) std::visit(note, instruction);
  for (const auto& instruction : plan.optimizer) std::visit(note, instruction);
  return calls;
}

}  // namespace troupe
