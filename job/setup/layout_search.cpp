#include "job/setup/layout_search.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "config/byte_count.hpp"
#include "config/declarations.hpp"
#include "config/settings_notes.hpp"
#include "core/error.hpp"
#include "model/families/families.hpp"
#include "model/plan/rank_plan.hpp"

namespace troupe {
namespace {

constexpr size_t most_proposals = 3;

std::vector<int64_t> divisors_of(int64_t number, int64_t most) {
  std::vector<int64_t> divisors;
  for (int64_t divisor = 1; divisor <= std::min(number, most); ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

struct LayoutCandidate {
  Settings layout;
  MemoryUse resident;
  double seconds = 0;  // Of a step.
};

class Search {
 public:
  Search(const JobInputs& inputs, const Settings& job, const Workload& workload, const MemoryLimit& limit)
      : inputs_(inputs),
        job_(job),
        limit_(limit),
        rates_(AssumedRates::of(job, limit)),
        global_batch_(global_batch_for(job)),
        evaluates_(workload.eval_rows > 0) {
    workloads_[{job.per_device_train_batch_size, job.per_device_eval_batch_size}] = workload;
  }

  std::vector<Proposal> run() {
    const int64_t ranks = job_.num_processes;
    for (const int64_t tensor : divisors_of(ranks, ranks)) {
      for (const int64_t sequence : divisors_of(ranks / tensor, ranks)) {
        for (const int64_t expert : divisors_of(ranks / tensor, ranks)) add_mesh(tensor, sequence, expert);
      }
    }
    // With one data rank, several ZeRO stages are the same layout.
    std::ranges::stable_sort(candidates_, {}, [&](const LayoutCandidate& candidate) {
      return std::pair(candidate.seconds, candidate.layout.zero_stage != job_.zero_stage);
    });
    std::vector<Proposal> proposals = best_of_each_mesh();
    std::ranges::stable_sort(proposals, {}, [](const Proposal& proposal) { return proposal.step.seconds; });
    return proposals;
  }

 private:
  void add_mesh(int64_t tensor, int64_t sequence, int64_t expert) {
    const int64_t replicas = job_.num_processes / (tensor * sequence);
    if (global_batch_ % replicas != 0) return;
    try {
      parameters_of(inputs_.model, {0, tensor}, {0, sequence}, {0, expert});
    } catch (const InputError&) {
      return;  // The model has too few heads or experts.
    }
    Settings layout = job_;
    layout.tensor_parallel_size = tensor;
    layout.sequence_parallel_size = sequence;
    layout.expert_parallel_size = expert;
    for (const int64_t rows : divisors_of(global_batch_ / replicas, job_.per_device_train_batch_size)) {
      layout.per_device_train_batch_size = rows;
      layout.gradient_accumulation_steps = global_batch_ / replicas / rows;
      if (evaluates_) layout.per_device_eval_batch_size = std::min(job_.per_device_eval_batch_size, rows);
      for (const bool checkpointing : {false, true}) {
        layout.gradient_checkpointing = checkpointing;
        add_shardings(layout);
      }
    }
  }

  // Whole plans for all candidates would take too long. So a pass is recorded once for all shardings, and a
  // sharding is scheduled once for all passes.
  void add_shardings(Settings layout) {
    const Mesh mesh(layout);
    const Workload& workload = workload_of(layout);
    const Tape tape = record(inputs_.model, recording_options_of(Purpose::training, layout, workload, 0));
    const PassCost pass(tape, mesh, rates_);
    for (layout.zero_stage = 0; layout.zero_stage <= 3; ++layout.zero_stage) {
      for (int offloaded = 0; offloaded <= (layout.zero_stage == 3 ? 2 : 1); ++offloaded) {
        layout.offload_optimizer_device = offloaded >= 1 ? "cpu" : "none";
        layout.offload_param_device = offloaded == 2 ? "cpu" : "none";
        const Sharding sharding = sharding_of(layout, 0);
        const MemoryUse least = resident_memory(tape.parameters.units, sharding);
        if (!limit_.admits(least)) continue;
        const std::tuple key{layout.tensor_parallel_size, layout.expert_parallel_size, layout.zero_stage,
                             offloaded};
        const StateCost& state = state_costs_.try_emplace(key, tape, sharding, mesh, rates_).first->second;
        candidates_.push_back(
            {layout, least, StepEstimate::of(pass, state, layout, workload, rates_).seconds});
      }
    }
  }

  // The last place is kept for a layout without offload, since the host's memory may be unknown.
  std::vector<Proposal> best_of_each_mesh() {
    std::vector<Proposal> proposals;
    std::set<std::tuple<int64_t, int64_t, int64_t>> meshes;
    bool all_offload = true;
    for (const LayoutCandidate& candidate : candidates_) {
      const Settings& layout = candidate.layout;
      const std::tuple mesh{layout.tensor_parallel_size, layout.sequence_parallel_size,
                            layout.expert_parallel_size};
      const bool has_place = proposals.size() < most_proposals && !meshes.contains(mesh);
      if (!has_place && (!all_offload || layout.offloads_state())) continue;
      std::optional<Proposal> proposal = proposal_if_it_fits(candidate);
      if (!proposal) continue;
      if (proposals.size() == most_proposals) proposals.pop_back();
      proposals.push_back(std::move(*proposal));
      meshes.insert(mesh);
      all_offload = all_offload && layout.offloads_state();
    }
    return proposals;
  }

  // Activations and workspaces do not depend on ZeRO or offload, so one plan rules out many layouts.
  std::optional<Proposal> proposal_if_it_fits(const LayoutCandidate& candidate) {
    const Settings& layout = candidate.layout;
    MemoryUse& alike =
        pass_memory_[{layout.tensor_parallel_size, layout.sequence_parallel_size, layout.expert_parallel_size,
                      layout.per_device_train_batch_size, layout.gradient_checkpointing}];
    MemoryUse least = candidate.resident;
    least.activations = alike.activations;
    least.workspaces = alike.workspaces;
    if (!limit_.admits(least)) return std::nullopt;
    const Workload& workload = workload_of(layout);
    const RankPlan plan(inputs_.model, layout, workload, 0);
    alike = planned_memory(plan, layout, limit_.capability);
    if (!limit_.admits(alike)) return std::nullopt;
    const MemoryUse memory = largest_memory(inputs_.model, layout, workload, limit_.capability);
    if (!limit_.admits(memory)) return std::nullopt;
    return Proposal{changes_to(layout), memory, limit_.on_host(memory) * limit_.ranks_on_host,
                    StepEstimate::of(plan, layout, workload, rates_)};
  }

  const Workload& workload_of(const Settings& layout) {
    const auto [entry, is_new] =
        workloads_.try_emplace({layout.per_device_train_batch_size, layout.per_device_eval_batch_size});
    if (is_new) entry->second = inputs_.workload_bound_for(layout);
    return entry->second;
  }

  std::map<std::string, std::string> changes_to(const Settings& layout) const {
    std::map<std::string, std::string> changes;
    for (const Declaration& setting : declarations()) {
      if (setting.text_in(layout) != setting.text_in(job_))
        changes.emplace(setting.name, setting.text_in(layout));
    }
    return changes;
  }

  const JobInputs& inputs_;
  const Settings& job_;
  const MemoryLimit& limit_;
  const AssumedRates rates_;
  const int64_t global_batch_;
  const bool evaluates_;
  std::vector<LayoutCandidate> candidates_;
  std::map<std::pair<int64_t, int64_t>, Workload> workloads_;
  std::map<std::tuple<int64_t, int64_t, int64_t, int>, StateCost> state_costs_;
  std::map<std::tuple<int64_t, int64_t, int64_t, int64_t, bool>, MemoryUse> pass_memory_;
};

}  // namespace

std::string Proposal::text() const {
  std::vector<std::string> flags;
  flags.reserve(changes.size());
  for (const auto& [name, value] : changes) flags.push_back(fmt::format("--{} {}", name, value));
  std::string text = fmt::format("{}\n      memory: {} on the device", fmt::join(flags, " "),
                                 bytes_text(memory.on_device()));
  if (host_memory > 0) text += fmt::format(", {} on the host for all its ranks", bytes_text(host_memory));
  text += fmt::format("\n      a step: {}", step.time_text());
  for (const GroupKind group :
       {GroupKind::data, GroupKind::tensor, GroupKind::sequence, GroupKind::expert, GroupKind::expert_data}) {
    if (const auto sent = step.traffic.sent.find(group); sent != step.traffic.sent.end())
      text += fmt::format(", {} sent in the {} group", bytes_text(sent->second), name_of(group));
  }
  if (step.traffic.copied > 0)
    text += fmt::format(", {} copied for offload", bytes_text(step.traffic.copied));
  return text;
}

std::vector<Proposal> propose_layouts(const JobInputs& inputs, const Settings& settings,
                                      const Workload& workload, const MemoryLimit& limit) {
  return Search(inputs, settings, workload, limit).run();
}

std::string advice_from(const std::vector<Proposal>& proposals, const GivenSettings& resolved) {
  if (proposals.empty())
    return "No layout of these ranks fits; use more devices, a lower max_length, or bf16 if the job is in "
           "fp32";
  std::string text = "These fit, and give the same result. The likely fastest is first:";
  for (const Proposal& proposal : proposals) text += "\n  " + proposal.text();
  text += "\n" + proposals.front().step.rates.text();
  for (const auto& pinned : notes_in(resolved, NoteKind::pinned)) {
    if (std::ranges::any_of(proposals,
                            [&](const Proposal& each) { return each.changes.contains(pinned.first); }))
      text += fmt::format("\n{} is fixed in {}; change it there, or make it \"auto\"", pinned.first,
                          pinned.second.origin);
  }
  return text;
}

}  // namespace troupe
