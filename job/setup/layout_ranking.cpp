#include "job/setup/layout_ranking.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "config/declarations.hpp"
#include "config/global_batch.hpp"
#include "core/error.hpp"
#include "model/plan/schedule.hpp"

namespace troupe {
namespace {

// A proposed tile keeps the matmuls efficient, and is small beside the rest of a block's activations.
constexpr int64_t smallest_proposed_tile = 1024;
constexpr int64_t most_proposed_tiles = 16;

// The GPUs on which gpu_attention auto takes cuDNN have more, so a smaller one would run troupe's own anyway.
constexpr int64_t small_gpu_memory = 64'000'000'000;

std::vector<int64_t> divisors_of(int64_t number, int64_t most) {
  std::vector<int64_t> divisors;
  for (int64_t divisor = 1; divisor <= std::min(number, most); ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

// Without global_batch_size, the data ranks must share the global batch evenly.
std::vector<Settings> meshes_for(Settings layout, int64_t global_batch) {
  const int64_t ranks = layout.num_processes;
  std::vector<Settings> layouts;
  for (const int64_t tensor : divisors_of(ranks, ranks)) {
    for (const int64_t sequence : divisors_of(ranks / tensor, ranks)) {
      if (!layout.global_batch_size && global_batch % (ranks / tensor / sequence) != 0) continue;
      for (const int64_t expert : divisors_of(ranks / tensor, ranks)) {
        layout.tensor_parallel_size = tensor;
        layout.sequence_parallel_size = sequence;
        layout.expert_parallel_size = expert;
        layouts.push_back(layout);
      }
    }
  }
  return layouts;
}

// The micro-batches of up to `most` rows that the settings can ask for.
std::vector<int64_t> row_counts_for(const Settings& layout, int64_t global_batch, int64_t most) {
  const int64_t data_ranks = Mesh(layout).data_size();
  if (!layout.global_batch_size) return divisors_of(global_batch / data_ranks, most);
  std::vector<int64_t> counts;
  for (int64_t rows = most; rows > 0; rows = counts.back() - 1)
    counts.push_back(RankShare(global_batch, data_ranks, rows).micro_batch_size);
  std::ranges::reverse(counts);
  return counts;
}

void set_state(Settings& layout, int64_t zero_stage, int offloaded) {
  layout.zero_stage = zero_stage;
  layout.offload_optimizer_device = offloaded >= 1 ? "cpu" : "none";
  layout.offload_param_device = offloaded == 2 ? "cpu" : "none";
}

std::map<std::string, std::string> changes_between(const Settings& job, const Settings& layout) {
  std::map<std::string, std::string> changes;
  for (const Declaration& setting : declarations()) {
    if (setting.text_in(layout) != setting.text_in(job))
      changes.emplace(setting.name, setting.text_in(layout));
  }
  // The micro-batch that the user gave may be larger than the one that followed from it on the job's mesh.
  if (job.global_batch_size && Mesh(layout).data_size() != Mesh(job).data_size())
    changes.emplace("per_device_train_batch_size", std::to_string(layout.per_device_train_batch_size));
  return changes;
}

}  // namespace

LayoutRanking::LayoutRanking(const JobInputs& inputs, const Settings& job, const Workload& workload,
                             const MemoryLimit& limit)
    : inputs_(inputs),
      job_(job),
      limit_(limit),
      rates_(AssumedRates::of(job, limit)),
      global_batch_(global_batch_for(job)),
      evaluates_(workload.eval_rows > 0) {
  workloads_[batches_of(job)] = workload;
}

// Of several places, the last is kept for a layout without offload, since the host's memory may be unknown.
std::vector<Proposal> LayoutRanking::best(const Model& model, const Settings& base, size_t most,
                                          double longest) {
  candidates_.clear();
  states_.clear();
  const LayerSample sample(inputs_, model, base, workload_of(job_).train_capacity, rates_);
  for (const Settings& layout : meshes_for(base, global_batch_))
    add_candidates(sample, layout, Passes::usual);

  std::vector<Proposal> proposals;
  std::set<MeshSizes> proposed;
  std::set<MeshSizes> with_long_rows;
  bool needs_one_without_offload = most > 1;
  while (!candidates_.empty() && candidates_.begin()->first.first <= longest) {
    const Candidate candidate = std::move(candidates_.extract(candidates_.begin()).mapped());
    const Settings& layout = candidate.layout;
    const bool offloads = layout.offloads_state() || layout.activation_offloading;
    const bool has_place = proposals.size() < most && !proposed.contains(sizes_of(layout));
    if (!has_place && (!needs_one_without_offload || offloads)) continue;
    if (candidate.has_stand_in && has_recorded(layout, candidate.kind)) continue;
    if (candidate.has_stand_in && may_fit(candidate)) {
      passes_of(sample, layout, candidate.kind);
      add_candidates(sample, layout, candidate.kind);
      continue;
    }
    std::optional<Proposal> proposal = proposal_if_it_fits(model, candidate);
    if (!proposal) {
      if (layout.gradient_checkpointing && layout.per_device_train_batch_size == 1 &&
          with_long_rows.insert(sizes_of(layout)).second)
        add_candidates(sample, layout, Passes::for_long_rows);
      continue;
    }
    if (proposals.size() == most) proposals.pop_back();
    proposals.push_back(std::move(*proposal));
    proposed.insert(sizes_of(layout));
    needs_one_without_offload = needs_one_without_offload && offloads;
  }
  std::ranges::stable_sort(proposals, {}, [](const Proposal& proposal) { return proposal.step.seconds; });
  return proposals;
}

LayoutRanking::MeshSizes LayoutRanking::sizes_of(const Settings& layout) {
  return {layout.tensor_parallel_size, layout.sequence_parallel_size, layout.expert_parallel_size};
}

void LayoutRanking::add_candidates(const LayerSample& sample, Settings layout, Passes kind) {
  const std::vector<State>& states = states_of(sample, layout);
  if (states.empty()) return;
  const bool has_stand_in = layout.expert_parallel_size > 1 && !has_recorded(layout, kind);
  Settings recorded = layout;
  if (has_stand_in) recorded.expert_parallel_size = 1;
  for (Pass& pass : passes_of(sample, recorded, kind)) {
    PassCost cost = pass.cost;
    if (has_stand_in) cost.kernel_seconds = cost.arithmetic_seconds;
    set_rows(layout, pass.rows);
    layout.gradient_checkpointing = pass.checkpointing;
    layout.activation_offloading = pass.offloads;
    layout.mlp_tile_size = pass.tile_size;
    unhindered_seconds_ =
        std::min(unhindered_seconds_,
                 pass.cost.kernel_seconds * static_cast<double>(layout.gradient_accumulation_steps));
    for (const State& state : states) {
      set_state(layout, state.zero_stage, state.offloaded);
      const double seconds = StepEstimate::of(cost, state.cost, layout, workload_of(layout), rates_).seconds;
      candidates_.emplace(std::pair(seconds, layout.zero_stage != job_.zero_stage),
                          Candidate{layout, kind, &pass, has_stand_in, state.resident});
    }
  }
}

// Those whose resident memory fits. Neither the micro-batch nor the sequence group has a bearing on them.
const std::vector<LayoutRanking::State>& LayoutRanking::states_of(const LayerSample& sample,
                                                                  Settings layout) {
  const auto [entry, is_new] =
      states_.try_emplace({layout.tensor_parallel_size, layout.expert_parallel_size});
  if (!is_new) return entry->second;
  layout.sequence_parallel_size = 1;
  layout.gradient_checkpointing = layout.activation_offloading = false;
  layout.mlp_tile_size.reset();
  std::vector<Tape> tapes;
  try {
    tapes =
        sample.record(recording_options_of(Purpose::training, layout, {.train_capacity = {2, 1, 1, 2}}, 0));
  } catch (const InputError&) {
    return entry->second;  // The model has too few heads or experts.
  }
  const Mesh mesh(layout);
  for (int64_t stage = 0; stage <= 3; ++stage) {
    for (int offloaded = 0; offloaded <= (stage == 3 ? 2 : 1); ++offloaded) {
      set_state(layout, stage, offloaded);
      const Sharding sharding = sharding_of(layout, 0);
      MemoryUse least = sample.of_whole(
          tapes, [&](const Tape& tape) { return resident_memory(tape.parameters.units, sharding); });
      if (!limit_.admits(least)) continue;
      const BufferSizes buffers = schedule(tapes.back(), sharding, Ending::none).buffers;
      for (const int64_t bytes : buffers.weights) least.buffers += bytes;
      for (const int64_t elements : buffers.gradients) least.buffers += elements * size_of(DType::f32);
      if (!limit_.admits(least)) continue;
      const auto cost = [&](const Tape& tape) { return StateCost(tape, sharding, mesh, rates_); };
      entry->second.push_back({stage, offloaded, least, sample.of_whole(tapes, cost)});
    }
  }
  return entry->second;
}

std::list<LayoutRanking::Pass>& LayoutRanking::passes_of(const LayerSample& sample, Settings layout,
                                                         Passes kind) {
  const auto [entry, is_new] = passes_.try_emplace({layout.trains_adapter(), sizes_of(layout), kind});
  std::list<Pass>& passes = entry->second;
  if (!is_new) return passes;
  const auto add = [&](bool checkpointing, bool offloads, std::optional<int64_t> tile_size,
                       const std::vector<int64_t>& row_counts) {
    layout.gradient_checkpointing = checkpointing;
    layout.activation_offloading = offloads;
    layout.mlp_tile_size = tile_size;
    passes.splice(passes.end(), record_passes(sample, layout, row_counts));
  };
  if (kind == Passes::usual) {
    const std::vector<int64_t> row_counts =
        row_counts_for(layout, global_batch_, job_.per_device_train_batch_size);
    add(false, false, job_.mlp_tile_size, row_counts);
    if (!passes.empty()) add(true, job_.activation_offloading, job_.mlp_tile_size, row_counts);
    return passes;
  }
  if (!job_.activation_offloading) add(true, true, job_.mlp_tile_size, {1});
  const int64_t tokens = ceil_div(workload_of(layout).train_capacity.tokens, layout.sequence_parallel_size);
  const auto tile_size = static_cast<int64_t>(std::bit_ceil(
      static_cast<uint64_t>(std::max(smallest_proposed_tile, ceil_div(tokens, most_proposed_tiles)))));
  if (tile_size >= std::min(tokens, job_.mlp_tile_size.value_or(tokens))) return passes;
  if (!job_.activation_offloading) add(true, false, tile_size, {1});
  add(true, true, tile_size, {1});
  return passes;
}

bool LayoutRanking::has_recorded(const Settings& layout, Passes kind) const {
  return passes_.contains({layout.trains_adapter(), sizes_of(layout), kind});
}

// A tape serves any smaller micro-batch, in which its last chunks and tiles are empty.
std::list<LayoutRanking::Pass> LayoutRanking::record_passes(const LayerSample& sample, Settings layout,
                                                            const std::vector<int64_t>& row_counts) {
  Workload largest;
  for (const int64_t rows : row_counts) {
    set_rows(layout, rows);
    largest.train_capacity = largest.train_capacity.widened(workload_of(layout).train_capacity);
    largest.round_documents = workload_of(layout).round_documents;
  }
  std::vector<Tape> tapes;
  try {
    tapes = sample.record(recording_options_of(Purpose::training, layout, largest, 0));
  } catch (const InputError&) {
    return {};  // The model has too few heads for the sequence group, or a rank would have too many tiles.
  }
  const Mesh mesh(layout);
  std::list<Pass> passes;
  for (const int64_t rows : row_counts) {
    set_rows(layout, rows);
    for (Tape& tape : tapes)
      tape.capacity = capacity_of_rank(workload_of(layout).train_capacity, mesh.sequence_size());
    passes.push_back({rows, layout.gradient_checkpointing, layout.activation_offloading, layout.mlp_tile_size,
                      sample.of_whole(tapes, [&](const Tape& tape) { return PassCost(tape, mesh, rates_); }),
                      sample.of_whole(tapes, least_arena)});
    if (passes.back().activations > limit_.usable_on_device()) break;
  }
  return passes;
}

// On a large GPU troupe's own attention is slower than cuDNN's, so there it is a last resort.
std::optional<Proposal> LayoutRanking::proposal_if_it_fits(const Model& model, Candidate candidate) {
  Settings& layout = candidate.layout;
  if (std::optional<Proposal> proposal = plan_if_it_fits(model, candidate)) return proposal;
  const bool uses_cudnn = limit_.capability > 0 && layout.dtype() != DType::f32 &&
                          gpu_choices_of(layout).wants_cudnn(limit_.capability);
  if (!uses_cudnn || (limit_.device >= small_gpu_memory && !layout.activation_offloading))
    return std::nullopt;
  layout.gpu_attention = "own";
  return plan_if_it_fits(model, candidate);
}

bool LayoutRanking::may_fit(const Candidate& candidate) {
  const Pass& pass = *candidate.pass;
  const auto known = pass.workspaces.find(candidate.layout.gpu_attention);
  MemoryUse least = candidate.resident;
  least.activations = pass.activations;
  least.workspaces = known != pass.workspaces.end() && !candidate.has_stand_in
                         ? known->second
                         : least_workspaces_[sizes_of(candidate.layout)];
  least.offloaded += pass.cost.copied / 2;
  return limit_.admits(least);
}

// Activations and workspaces do not depend on ZeRO or offload, so one plan rules out many layouts.
std::optional<Proposal> LayoutRanking::plan_if_it_fits(const Model& model, const Candidate& candidate) {
  if (!may_fit(candidate)) return std::nullopt;
  const Settings& layout = candidate.layout;
  Pass& pass = *candidate.pass;
  const Workload& workload = workload_of(layout);
  const RankPlan plan(model, layout, workload, 0);
  MemoryUse memory = planned_memory(plan, layout, limit_.capability);
  if (pass.workspaces.empty()) pass.activations = memory.activations;
  pass.workspaces.emplace(layout.gpu_attention, memory.workspaces);
  Settings without_cudnn = layout;
  without_cudnn.gpu_attention = "own";
  least_workspaces_[sizes_of(layout)] = planned_memory(plan, without_cudnn, limit_.capability).workspaces;
  if (limit_.admits(memory) && layout.sequence_parallel_size > 1)
    memory = largest_memory(model, layout, workload, limit_.capability);
  if (!limit_.admits(memory)) return std::nullopt;
  return Proposal{changes_between(job_, layout), memory, limit_.on_host(memory) * limit_.ranks_on_host,
                  StepEstimate::of(plan, layout, workload, rates_)};
}

void LayoutRanking::set_rows(Settings& layout, int64_t rows) const {
  layout.per_device_train_batch_size = rows;
  layout.gradient_accumulation_steps = ceil_div(global_batch_, Mesh(layout).data_size() * rows);
  if (evaluates_) layout.per_device_eval_batch_size = std::min(job_.per_device_eval_batch_size, rows);
}

// Whole micro-batches of supervised rows are the same on any mesh. So is a bound on the others, and only the
// job's own workload is no bound.
LayoutRanking::Batches LayoutRanking::batches_of(const Settings& layout) const {
  const BatchAssignment step = full_step_of(layout);
  int64_t mesh = step.ranks;
  if (job_.goal() == Goal::sft && !step.shares_rest) {
    mesh = 0;
  } else if (job_.goal() == Goal::sft && step.ranks != Mesh(job_).data_size()) {
    mesh = -1;
  }
  return {layout.per_device_train_batch_size, layout.per_device_eval_batch_size, mesh};
}

const Workload& LayoutRanking::workload_of(const Settings& layout) {
  const auto [entry, is_new] = workloads_.try_emplace(batches_of(layout));
  if (is_new) entry->second = inputs_.workload_bound_for(layout);
  return entry->second;
}

}  // namespace troupe
