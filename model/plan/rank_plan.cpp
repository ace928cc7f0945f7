#include "model/plan/rank_plan.hpp"

#include <numeric>

namespace troupe {
namespace {

Program program_for(Purpose purpose, const Model& model, const Settings& settings, BatchShape capacity,
                    int64_t rank) {
  const Mesh mesh(settings);
  const RecordingOptions options{
      purpose,          mesh.axis(GroupKind::tensor, rank), mesh.axis(GroupKind::sequence, rank), capacity,
      settings.dtype(), settings.gradient_checkpointing};
  return build_program(model, options, sharding_of(settings, rank));
}

int64_t sum_of(const std::vector<int64_t>& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
}

}  // namespace

RankPlan::RankPlan(const Model& model, const Settings& settings, const Workload& workload, int64_t rank)
    : sharding(sharding_of(settings, rank)),
      training(program_for(Purpose::training, model, settings, workload.train_capacity, rank)),
      evaluation(program_for(Purpose::evaluation, model, settings, workload.eval_capacity, rank)) {}

std::vector<int64_t> RankPlan::weight_slots() const {
  std::vector<int64_t> sizes = training.last.slots.weights;
  const std::vector<int64_t>& others = evaluation.last.slots.weights;
  sizes.resize(std::max(sizes.size(), others.size()));
  for (size_t i = 0; i < others.size(); ++i) sizes[i] = std::max(sizes[i], others[i]);
  return sizes;
}

Sharding sharding_of(const Settings& settings, int64_t rank) {
  const Mesh mesh(settings);
  const Offload offload = settings.offloads_weights() ? Offload::weights
                          : settings.offloads_state() ? Offload::state
                                                      : Offload::nothing;
  return {settings.zero_stage, mesh.axis(GroupKind::data, rank), mesh.axis(GroupKind::tensor, rank), offload};
}

MemoryUse resident_memory(const std::vector<Unit>& units, const Sharding& sharding,
                          const Settings& settings) {
  const int64_t working = size_of(settings.dtype());
  const int64_t single = size_of(DType::f32);
  const int64_t state = (settings.moments() + settings.masters()) * single;
  MemoryUse use;
  for (const Unit& unit : units) {
    if (!sharding.offloads_weights()) use.weights += sharding.weights(unit).size() * working;
    if (!sharding.offloads_gradients()) use.gradients += sharding.gradients(unit).size() * single;
    if (unit.frozen) {
      if (sharding.offloads_weights()) use.offloaded += sharding.weights(unit).size() * working;
    } else if (sharding.offloads_state()) {
      use.offloaded += sharding.state(unit).size() * (working + single + state);
    } else {
      use.optimizer += sharding.state(unit).size() * state;
    }
  }
  return use;
}

MemoryUse planned_memory(const RankPlan& plan, const Settings& settings) {
  MemoryUse use = resident_memory(plan.units(), plan.sharding, settings);
  use.slots = sum_of(plan.weight_slots()) * size_of(settings.dtype()) +
              (sum_of(plan.training.last.slots.gradients) + plan.sharding.drain_elements(plan.units())) *
                  size_of(DType::f32);
  use.activations = plan.arena_bytes() + plan.training.arena.lasting + plan.evaluation.arena.lasting;
  return use;
}

MemoryUse largest_memory(const Model& model, const Settings& settings, const Workload& workload) {
  MemoryUse use = planned_memory({model, settings, workload, 0}, settings);
  const GroupSpec sequence = Mesh(settings).group(GroupKind::sequence, 0);
  for (const int64_t rank : sequence.members) {
    if (rank > 0)
      use.activations =
          std::max(use.activations, planned_memory({model, settings, workload, rank}, settings).activations);
  }
  return use;
}

}  // namespace troupe
