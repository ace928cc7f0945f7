#include "model/plan/rank_plan.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/random.hpp"
#include "model/plan/adapter_memory.hpp"
#include "model/plan/executor.hpp"
#include "model/plan/state_layout.hpp"
#include "model/plan/traffic.hpp"

namespace troupe {
namespace {

Program program_for(Purpose purpose, const Model& model, const Settings& settings, const Workload& workload,
                    int64_t rank) {
  return build_program(model, recording_options_of(purpose, settings, workload, rank),
                       sharding_of(settings, rank));
}

// The context's and the communicators' are allowances, since only the driver knows what they take.
int64_t workspaces_of(const RankPlan& plan, const Settings& settings, int capability) {
  constexpr int64_t context_bytes = 768 << 20;
  constexpr int64_t communicator_bytes = 512 << 20;
  const GpuChoices choices = gpu_choices_of(settings);
  int64_t attention = 0;
  if (choices.wants_cudnn(capability) && settings.dtype() != DType::f32) {
    for (const Program* program : plan.programs()) {
      for_each_largest_call(program->tape, [&](const KernelCall& call) {
        if (const auto* forward = std::get_if<kernel::Attention>(&call))
          attention = std::max(attention, choices.cudnn_memory_limit(*forward));
      });
    }
  }
  const Mesh mesh(settings);
  const auto uses_nccl = [&](GroupKind kind) {
    return kind != GroupKind::batch && mesh.axis(kind, 0).size > 1 && settings.gpu_transport != "host";
  };
  return context_bytes + choices.fixed_memory() + attention +
         std::ranges::count_if(mesh.kinds(), uses_nccl) * communicator_bytes;
}

int64_t sum_of(const std::vector<int64_t>& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
}

// One of each kind among the other ranks of rank 0's sequence group. Two that have as many tokens, heads and
// experts have activations of the same sizes, and rank 0's all-to-alls tell each member's tokens and heads.
std::vector<int64_t> unlike_sequence_ranks(const RankPlan& first, const Mesh& mesh) {
  const std::vector<int64_t> members = mesh.group(GroupKind::sequence, 0).members;
  if (members.size() == 1) return {};
  std::set<std::vector<int64_t>> shares;  // Each has a number for each member.
  for (const Program* program : first.programs()) {
    if (program->tape.capacity.tokens == 0) continue;
    for (const auto& [group, call] : planned_calls(program->tape, program->last, first.sharding)) {
      if (group == GroupKind::sequence && call.kind == Collective::Kind::all_to_all)
        shares.insert({call.senders, call.receivers});
    }
  }
  std::set<std::vector<int64_t>> kinds;
  std::vector<int64_t> ranks;
  for (size_t index = 0; index < members.size(); ++index) {
    std::vector<int64_t> kind{
        mesh.axis(GroupKind::expert, members[index]).share_of(first.training.tape.routers.experts).size()};
    for (const std::vector<int64_t>& share : shares) kind.push_back(share[index]);
    if (kinds.insert(kind).second && index > 0) ranks.push_back(members[index]);
  }
  return ranks;
}

}  // namespace

RankPlan::RankPlan(const Model& model, const Settings& settings, const Workload& workload, int64_t rank)
    : seed(settings.seed),
      largest_batch(
          workload.train_capacity.widened(workload.eval_capacity).widened(workload.sampler.capacity())),
      tenants(workload.tenants),
      sharding(sharding_of(settings, rank)),
      training(program_for(Purpose::training, model, settings, workload, rank)),
      evaluation(program_for(Purpose::evaluation, model, settings, workload, rank)) {
  if (training.tape.routers.counts)
    counting = program_for(Purpose::counting, model, settings, workload, rank);
  if (workload.sampler.sequences > 0)
    sampling = program_for(Purpose::sampling, model, settings, workload, rank);
}

std::vector<const Program*> RankPlan::programs() const {
  std::vector<const Program*> all{&training, &evaluation};
  if (counting) all.push_back(&*counting);
  if (sampling) all.push_back(&*sampling);
  return all;
}

BatchLayout RankPlan::batch_layout(const Program& program) const {
  return BatchLayout(largest_batch, program.tape.columns, training.tape.needs.rows);
}

int64_t RankPlan::arena_bytes() const {
  int64_t bytes = 0;
  for (const Program* program : programs()) bytes = std::max(bytes, program->arena.passing);
  return bytes;
}

int64_t RankPlan::adapter_pool_bytes() const {
  if (tenants.max_rank == 0) return 0;
  const AdapterLayout smallest(training.tape.tenant_sites, {1});
  return tenants.pool_ranks * AdapterMemory(smallest, training.tape.dtype, true).bytes();
}

std::vector<int64_t> RankPlan::weight_buffers() const {
  std::vector<int64_t> sizes;
  for (const Program* program : programs()) {
    const std::vector<int64_t>& own = program->last.buffers.weights;
    sizes.resize(std::max(sizes.size(), own.size()));
    for (size_t i = 0; i < own.size(); ++i) sizes[i] = std::max(sizes[i], own[i]);
  }
  return sizes;
}

RecordingOptions recording_options_of(Purpose purpose, const Settings& settings, const Workload& workload,
                                      int64_t rank) {
  const Mesh mesh(settings);
  const bool has_tenants = workload.tenants.max_rank > 0;
  return {.purpose =
              workload.trains || has_tenants || purpose == Purpose::sampling ? purpose : Purpose::evaluation,
          .tensor = mesh.axis(GroupKind::tensor, rank),
          .sequence = mesh.axis(GroupKind::sequence, rank),
          .capacity = purpose == Purpose::evaluation ? workload.eval_capacity
                      : purpose == Purpose::sampling ? workload.sampler.capacity()
                                                     : workload.train_capacity,
          .dtype = settings.dtype(),
          .rule = workload.trains ? update_rule_of(settings) : UpdateRule::frozen,
          .checkpointing = settings.gradient_checkpointing,
          .keeps_activations = settings.keep_activations.value_or(false),
          .head_chunk_size = settings.head_chunk_size,
          .expert = mesh.axis(GroupKind::expert, rank),
          .ranks = mesh.ranks(),
          .pure_bf16 = settings.pure_bf16,
          .offloads_activations = settings.activation_offloading,
          .mlp_tile_size = settings.mlp_tile_size,
          .balance_weight = has_tenants ? 0 : settings.router_aux_loss_coef,
          .disables_dropout = has_tenants || settings.disable_dropout.value_or(false),
          .has_reference = settings.goal() == Goal::grpo && settings.has_reference() && workload.trains,
          .round_documents = workload.round_documents,
          .sampler = workload.sampler,
          .sampling = {settings.temperature, settings.top_k, settings.top_p},
          .max_tenant_rank = round_up(workload.tenants.max_rank, feature_grain(1))};
}

Sharding sharding_of(const Settings& settings, int64_t rank) {
  const Mesh mesh(settings);
  const Offload offload = settings.offloads_weights() ? Offload::weights
                          : settings.offloads_state() ? Offload::state
                                                      : Offload::nothing;
  return {settings.zero_stage, mesh.axis(GroupKind::data, rank), mesh.axis(GroupKind::tensor, rank), offload,
          mesh.axis(GroupKind::expert_data, rank)};
}

UpdateRule update_rule_of(const Settings& settings) {
  if (settings.has_8bit_moments()) return UpdateRule::adamw_8bit;
  if (settings.optim == "rmsprop") return UpdateRule::rmsprop;
  return settings.moments() > 0 ? UpdateRule::adamw : UpdateRule::sgd;
}

// Dropout's keys lie below the steps, and no step has this number.
int32_t rounding_key(int64_t seed) { return static_cast<int32_t>(RandomKey(seed)[INT64_MAX].bits()); }

int32_t rounding_key(int64_t seed, int64_t step, int64_t micro_batch) {
  return static_cast<int32_t>(RandomKey(seed)[INT64_MAX][step][micro_batch].bits());
}

GpuChoices gpu_choices_of(const Settings& settings) {
  return {.attention = settings.gpu_attention == "cudnn" ? AttentionPath::cudnn
                       : settings.gpu_attention == "own" ? AttentionPath::own
                                                         : AttentionPath::automatic,
          .tf32 = settings.tf32.value_or(false),
          .deterministic = settings.full_determinism,
          .matmul_workspace = settings.matmul_workspace_mib << 20};
}

MemoryUse resident_memory(const std::vector<Unit>& units, const Sharding& sharding) {
  MemoryUse use;
  for (const Unit& unit : units) {
    const Range updated = sharding.state(unit);
    const int64_t state = StateLayout(unit, updated).bytes();
    const int64_t each = size_of(unit.kind.state_type());
    if (!sharding.offloads_weights()) use.weights += unit.bytes(sharding.weights(unit));
    if (!sharding.offloads_gradients()) use.gradients += sharding.gradients(unit).size() * each;
    if (unit.kind.frozen()) {
      if (sharding.offloads_weights()) use.offloaded += unit.bytes(sharding.weights(unit));
    } else if (sharding.offloads_state()) {
      use.offloaded += unit.bytes(updated) + updated.size() * each + state;
    } else {
      use.optimizer += state;
    }
  }
  return use;
}

MemoryUse planned_memory(const RankPlan& plan, const Settings& settings, int capability) {
  MemoryUse use = resident_memory(plan.units(), plan.sharding);
  use.buffers = sum_of(plan.weight_buffers()) +
                (sum_of(plan.training.last.buffers.gradients) + plan.sharding.drain_elements(plan.units())) *
                    size_of(DType::f32);
  for (const Unit& unit : plan.trained_units())
    use.buffers += unit.kind.pure ? table_for(unit.segments).bytes() : 0;
  use.optimizer += plan.adapter_pool_bytes();
  use.offloaded += plan.training.arena.host;
  use.activations = plan.arena_bytes();
  for (const Program* program : plan.programs()) use.activations += program->arena.lasting;
  if (capability > 0) use.workspaces = workspaces_of(plan, settings, capability);
  return use;
}

MemoryUse largest_memory(const Model& model, const Settings& settings, const Workload& workload,
                         int capability) {
  const RankPlan first(model, settings, workload, 0);
  MemoryUse use = planned_memory(first, settings, capability);
  for (const int64_t rank : unlike_sequence_ranks(first, Mesh(settings))) {
    const MemoryUse other = planned_memory({model, settings, workload, rank}, settings, capability);
    use.activations = std::max(use.activations, other.activations);
    use.workspaces = std::max(use.workspaces, other.workspaces);
  }
  return use;
}

}  // namespace troupe
