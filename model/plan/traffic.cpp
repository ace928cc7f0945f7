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

// Passes the ticket and the call of each collective outside the compute lane to `take`.
template <class Take>
void for_each_state_call(const Tape& tape, const Plan& plan, const Sharding& sharding, Take take) {
  const std::vector<Unit>& units = tape.parameters.units;
  const auto note = Overloaded{
      [&](shard_lane::Gather gather) {
        const Unit& unit = units[gather.unit];
        take(gather.ticket, unit.kind.group,
             sharding.gather(unit, unbacked(unit.kind.storage, sharding.shard(unit).size()),
                             unbacked(unit.kind.storage, unit.size)));
      },
      [&](shard_lane::Reduce reduce) {
        const Unit& unit = units[reduce.unit];
        take(reduce.ticket, unit.kind.group,
             sharding.reduce(unit, unbacked(DType::f32, unit.size),
                             unbacked(DType::f32, sharding.shard(unit).size())));
      },
      [&](shard_lane::SumReplicas sum) {
        take(sum.ticket, GroupKind::tensor,
             Collective::all_reduce(unbacked(DType::f32, units[sum.unit].replicated.size())));
      },
      [&](optimizer_lane::Total total) {
        take(total.ticket, GroupKind::world,
             Collective::all_reduce(unbacked(DType::f64, tape.unit_totals().end)));
      },
      [](const auto& /*local*/) {},
  };
  for (const auto& instruction : plan.shards) std::visit(note, instruction);
  for (const auto& instruction : plan.optimizer) std::visit(note, instruction);
}

int64_t offload_bytes(const std::vector<Unit>& units, const Plan& plan, const Sharding& sharding) {
  // Each micro-batch but a step's first fetches the sum so far, before it stores the new one. The saving is
  // booked on the last, since only that has a plan of its own.
  const int64_t drain_copies = plan.optimizer.empty() ? 2 : 1;
  int64_t bytes = 0;
  const auto note = Overloaded{
      [&](shard_lane::Fetch fetch) {
        const Unit& unit = units[fetch.unit];
        bytes += unit.bytes(sharding.offloads_weights() ? sharding.weights(unit) : sharding.state(unit));
      },
      [&](shard_lane::Drain drain) {
        const Unit& unit = units[drain.unit];
        if (sharding.offloads_gradients())
          bytes += drain_copies * sharding.shard(unit).size() * size_of(unit.kind.state_type());
      },
      [&](shard_lane::Submit submit) {
        const Unit& unit = units[submit.unit];
        if (sharding.offloads_state() && !sharding.offloads_gradients())
          bytes += sharding.state(unit).size() * size_of(unit.kind.state_type());
      },
      [](const auto& /*on the device*/) {},
  };
  for (const auto& instruction : plan.shards) std::visit(note, instruction);
  return bytes;
}

}  // namespace

std::vector<PlannedCall> planned_calls(const Tape& tape, const Plan& plan, const Sharding& sharding) {
  std::vector<PlannedCall> calls(plan.tickets);
  for (const auto& instruction : plan.compute) {
    if (const auto* request = std::get_if<compute_lane::Request>(&instruction))
      calls[request->ticket] = call_of(tape, tape.tasks[request->task]);
  }
  for_each_state_call(tape, plan, sharding, [&](Ticket ticket, GroupKind group, const Collective& call) {
    calls[ticket] = {group, call};
  });
  return calls;
}

void Traffic::add_call(GroupKind group, int64_t bytes) {
  sent[group] += bytes;
  ++calls[group];
}

void Traffic::add(const Traffic& other, int64_t times) {
  for (const auto& [group, bytes] : other.sent) sent[group] += times * bytes;
  for (const auto& [group, count] : other.calls) calls[group] += times * count;
  copied += times * other.copied;
}

Traffic activation_traffic(const Tape& tape, const Mesh& mesh) {
  Traffic traffic;
  for (const Task& task : tape.tasks) {
    if (!task.is_exchange()) continue;
    const auto [group, call] = call_of(tape, task);
    traffic.add_call(group, bytes_sent(call, 0, mesh.axis(group, 0).size));
  }
  return traffic;
}

Traffic state_traffic(const Tape& tape, const Plan& plan, const Sharding& sharding, const Mesh& mesh) {
  Traffic traffic{.copied = offload_bytes(tape.parameters.units, plan, sharding)};
  for_each_state_call(tape, plan, sharding, [&](Ticket /*ticket*/, GroupKind group, const Collective& call) {
    traffic.add_call(group, bytes_sent(call, 0, mesh.axis(group, 0).size));
  });
  return traffic;
}

}  // namespace troupe
