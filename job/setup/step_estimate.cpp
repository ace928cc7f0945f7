#include "job/setup/step_estimate.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/step_schedule.hpp"
#include "kernels/work_size.hpp"
#include "model/plan/executor.hpp"
#include "model/plan/schedule.hpp"

namespace troupe {
namespace {

constexpr double kernel_launch_seconds = 3e-6;

// Of a micro-batch's time, what its counting pass takes.
constexpr double forward_share = 1.0 / 3;

// Of the shorter of two things that run side by side: its start and its end have nothing to hide behind.
constexpr double unhidden_share = 0.1;

// The groups and the copies take turns, as they do where all share a device's PCIe lanes.
double seconds_to_move(const Traffic& traffic, const Mesh& mesh, const AssumedRates& rates) {
  double seconds = static_cast<double>(traffic.copied) / rates.copies;
  for (const auto& [group, bytes] : traffic.sent) {
    const AssumedRates::Link link = rates.link_of(group, mesh);
    seconds +=
        static_cast<double>(bytes) / link.rate + static_cast<double>(traffic.calls.at(group)) * link.latency;
  }
  return seconds;
}

// The experts' operands have room for every pooled token to choose this rank's experts. An even router fills
// less.
double share_in_use(const KernelCall& call, const Routers& routers, const Mesh& mesh) {
  const auto is_of = [&]<class... Calls>(Calls...) { return (std::holds_alternative<Calls>(call) || ...); };
  if (!is_of(kernel::GroupedMatmul{}, kernel::GroupedWeightGradient{}, kernel::GroupedColumnSum{},
             kernel::ExpertGate{}, kernel::ExpertGateBackward{}, kernel::SumSlots{}))
    return 1;
  const int64_t most = std::min(routers.choices, ceil_div(routers.experts, mesh.expert_size()));
  return static_cast<double>(routers.choices) / static_cast<double>(most * mesh.expert_size());
}

}  // namespace

PassCost::PassCost(Tape tape, const Mesh& mesh, const AssumedRates& rates)
    : traffic(activation_traffic(tape, mesh)), needs_counting(tape.routers.counts.has_value()) {
  // The tape has room for all targets, but a sequence rank meets only those among its own tokens.
  BatchShape& shape = tape.capacity;
  shape.targets = std::min(shape.targets, mesh.axis(GroupKind::sequence, 0).share_of(shape.tokens).size());
  for (const KernelCall& call : largest_calls(tape)) {
    const WorkSize work = kernel::size_of_work(call);
    kernel_seconds +=
        kernel_launch_seconds + share_in_use(call, tape.routers, mesh) *
                                    std::max(static_cast<double>(work.flops) / rates.flops,
                                             static_cast<double>(work.bytes) / rates.device_memory);
  }
}

StateCost::StateCost(const Tape& tape, const Sharding& sharding, const Mesh& mesh, const AssumedRates& rates)
    : earlier(state_traffic(tape, schedule(tape, sharding, Ending::none), sharding, mesh)),
      last(state_traffic(tape, schedule(tape, sharding, Ending::update), sharding, mesh)) {
  const double rate = sharding.offloads_state() ? rates.host_memory / static_cast<double>(rates.ranks_on_host)
                                                : rates.device_memory;
  for (const Unit& unit : tape.parameters.trained_units()) {
    // The norm and the update read the gradient. Masters and moments are read and written.
    const int64_t bytes_each = (2 + 2 * (1 + unit.kind.moments())) * size_of(DType::f32) +
                               unit.kind.masters() * size_of(unit.kind.storage);
    update_seconds += static_cast<double>(sharding.state(unit).size() * bytes_each) / rate;
  }
}

StepEstimate StepEstimate::of(const PassCost& pass, const StateCost& state, const Settings& settings,
                              const Workload& workload, const AssumedRates& rates) {
  const Mesh mesh(settings);
  const Range rows{0, std::clamp<int64_t>(workload.train_rows, 1, global_batch_for(settings))};
  const int64_t micro_batches =
      BatchAssignment{rows, settings.per_device_train_batch_size, mesh.data_size()}.micro_batches();
  const double exchange_seconds = seconds_to_move(pass.traffic, mesh, rates);
  const auto micro_batch_seconds = [&](const Traffic& beside) {
    const double moving = seconds_to_move(beside, mesh, rates);
    return exchange_seconds + std::max(pass.kernel_seconds, moving) +
           unhidden_share * std::min(pass.kernel_seconds, moving);
  };
  StepEstimate step{rates, state.last,
                    static_cast<double>(micro_batches - 1) * micro_batch_seconds(state.earlier) *
                            (pass.needs_counting ? 1 + forward_share : 1) +
                        micro_batch_seconds(state.last) + state.update_seconds};
  step.traffic.add(state.earlier, micro_batches - 1);
  step.traffic.add(pass.traffic, micro_batches);
  // Batches travel ahead of their turn, so they take no time.
  if (mesh.axis(GroupKind::batch, 0).size > 1) {
    const BatchLayout batch(workload.train_capacity.widened(workload.eval_capacity));
    Traffic broadcast;
    broadcast.add_call(GroupKind::batch, batch.elements() * size_of(DType::i32));
    step.traffic.add(broadcast, micro_batches);
  }
  return step;
}

StepEstimate StepEstimate::of(const RankPlan& plan, const Settings& settings, const Workload& workload,
                              const AssumedRates& rates) {
  const Mesh mesh(settings);
  const Tape& tape = plan.training.tape;
  return of(PassCost(tape, mesh, rates), StateCost(tape, plan.sharding, mesh, rates), settings, workload,
            rates);
}

std::string StepEstimate::time_text() const {
  return seconds < 10 ? fmt::format("about {:.2g} s", seconds) : fmt::format("about {:.0f} s", seconds);
}

}  // namespace troupe
