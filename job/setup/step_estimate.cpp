#include "job/setup/step_estimate.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/step_schedule.hpp"
#include "kernels/operands.hpp"
#include "kernels/work_size.hpp"
#include "model/plan/executor.hpp"
#include "model/plan/offload.hpp"
#include "model/plan/schedule.hpp"
#include "model/plan/state_layout.hpp"

namespace troupe {
namespace {

constexpr double kernel_launch_seconds = 3e-6;

// Of a micro-batch's time, what its forward pass takes, and so its counting pass.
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

// Packed weights are taken to be written out decoded and read again, with no arithmetic to hide behind.
int64_t bytes_to_decode(const KernelCall& call) {
  const auto bytes_of = [](const auto& matmul) {
    return 2 * matmul.weights.rows * matmul.format.cols * size_of(matmul.output.dtype);
  };
  if (const auto* dense = std::get_if<kernel::PackedMatmul>(&call)) return bytes_of(*dense);
  const auto* grouped = std::get_if<kernel::GroupedMatmul>(&call);
  return grouped != nullptr ? bytes_of(*grouped) : 0;
}

}  // namespace

PassCost::PassCost(const Tape& tape, const Mesh& mesh, const AssumedRates& rates)
    : traffic(activation_traffic(tape, mesh)),
      copied(2 * offloaded_bytes(tape)),
      needs_counting(tape.routers.counts.has_value()) {
  for_each_largest_call(tape, [&](const KernelCall& call) {
    if (!kernel::has_work(call)) return;
    const WorkSize work = kernel::size_of_work(call);
    const double share = share_in_use(call, tape.routers, mesh);
    arithmetic_seconds += share * static_cast<double>(work.flops) / rates.flops;
    kernel_seconds += kernel_launch_seconds +
                      static_cast<double>(bytes_to_decode(call)) / rates.device_memory +
                      share * std::max(static_cast<double>(work.flops) / rates.flops,
                                       static_cast<double>(work.bytes) / rates.device_memory);
  });
}

StateCost::StateCost(const Tape& tape, const Sharding& sharding, const Mesh& mesh, const AssumedRates& rates)
    : earlier(state_traffic(tape, schedule(tape, sharding, Ending::none), sharding, mesh)),
      last(state_traffic(tape, schedule(tape, sharding, Ending::update), sharding, mesh)) {
  const double rate = sharding.offloads_state() ? rates.host_memory / static_cast<double>(rates.ranks_on_host)
                                                : rates.device_memory;
  for (const Unit& unit : tape.parameters.trained_units())
    update_seconds += static_cast<double>(StateLayout(unit, sharding.state(unit)).bytes_moved()) / rate;
}

StepEstimate StepEstimate::of(const PassCost& pass, const StateCost& state, const Settings& settings,
                              const Workload& workload, const AssumedRates& rates) {
  const Mesh mesh(settings);
  BatchAssignment batch = full_step_of(settings);
  batch.rows.end = std::clamp<int64_t>(workload.train_rows, 1, batch.rows.end);
  const int64_t micro_batches = batch.micro_batches();
  // The last micro-batch's size, as a part of the others'.
  const double last = batch.shares_rest ? static_cast<double>(batch.rows_of(micro_batches - 1, 0).size()) /
                                              static_cast<double>(batch.micro_batch_size)
                                        : 1;
  const double exchange_seconds = seconds_to_move(pass.traffic, mesh, rates);
  const auto micro_batch_seconds = [&](const Traffic& beside, double part) {
    const double computing = part * pass.kernel_seconds;
    const double moving =
        seconds_to_move(beside, mesh, rates) + part * static_cast<double>(pass.copied) / rates.copies;
    return part * exchange_seconds + std::max(computing, moving) +
           unhidden_share * std::min(computing, moving);
  };
  // An update on the host overlaps the next forward pass.
  const double overlap =
      settings.offloads_state() ? (1 - unhidden_share) * forward_share * pass.kernel_seconds : 0;
  StepEstimate step{rates, state.last,
                    static_cast<double>(micro_batches - 1) * micro_batch_seconds(state.earlier, 1) *
                            (pass.needs_counting ? 1 + forward_share : 1) +
                        micro_batch_seconds(state.last, last) +
                        std::max(0.0, state.update_seconds - overlap)};
  step.traffic.add(state.earlier, micro_batches - 1);
  step.traffic.add(pass.traffic, micro_batches);
  const auto spared = [&](int64_t bytes) {
    return static_cast<int64_t>((1 - last) * static_cast<double>(bytes));
  };
  for (const auto& [group, bytes] : pass.traffic.sent) step.traffic.sent[group] -= spared(bytes);
  step.traffic.copied += micro_batches * pass.copied - spared(pass.copied);
  // Batches travel ahead of their turn, so they take no time.
  if (mesh.axis(GroupKind::batch, 0).size > 1) {
    const BatchLayout block(workload.train_capacity.widened(workload.eval_capacity));
    Traffic broadcast;
    broadcast.add_call(GroupKind::batch, block.elements() * size_of(DType::i32));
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
