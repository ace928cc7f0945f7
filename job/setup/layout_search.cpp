#include "job/setup/layout_search.hpp"

#include <algorithm>
#include <cmath>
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

// Only a ranking. Recomputing repeats a forward pass, offloading waits for the CPU, and tensor groups move
// more than sequence groups.
double cost_of(const Settings& layout) {
  const auto halvings = [](int64_t size) { return std::log2(static_cast<double>(size)); };
  return (layout.gradient_checkpointing ? 0.33 : 0) + (layout.offloads_state() ? 0.6 : 0) +
         (layout.offloads_weights() ? 0.3 : 0) + 0.08 * halvings(layout.tensor_parallel_size) +
         0.04 * halvings(layout.sequence_parallel_size) + 0.01 * static_cast<double>(layout.zero_stage) -
         0.02 * halvings(layout.per_device_train_batch_size);
}

class Search {
 public:
  Search(const JobInputs& inputs, const Settings& job, const Workload& workload, const MemoryLimit& limit)
      : inputs_(inputs), job_(job), limit_(limit), global_batch_(global_batch_for(job)) {
    workloads_[{job.per_device_train_batch_size, job.per_device_eval_batch_size}] = workload;
    evaluates_ = workload.eval_rows > 0;
  }

  std::vector<Proposal> run() {
    const int64_t ranks = job_.num_processes;
    for (const int64_t tensor : divisors_of(ranks, ranks)) {
      for (const int64_t sequence : divisors_of(ranks / tensor, ranks)) add_mesh(tensor, sequence);
    }
    std::ranges::stable_sort(candidates_, {}, cost_of);
    std::vector<Proposal> proposals;
    std::set<std::pair<int64_t, int64_t>> meshes;
    for (const Settings& layout : candidates_) {
      const std::pair mesh{layout.tensor_parallel_size, layout.sequence_parallel_size};
      if (proposals.size() == most_proposals || meshes.contains(mesh)) continue;
      if (const std::optional<MemoryUse> memory = memory_if_it_fits(layout)) {
        meshes.insert(mesh);
        proposals.push_back({changes_to(layout), *memory});
      }
    }
    return proposals;
  }

 private:
  void add_mesh(int64_t tensor, int64_t sequence) {
    const int64_t replicas = job_.num_processes / (tensor * sequence);
    if (global_batch_ % replicas != 0) return;
    try {
      units_[tensor] = record(inputs_.model, {.purpose = Purpose::evaluation,
                                              .tensor = {0, tensor},
                                              .sequence = {0, sequence},
                                              .dtype = job_.dtype(),
                                              .rule = update_rule_of(job_)})
                           .parameters.units;
    } catch (const InputError&) {
      return;  // The model has too few heads.
    }
    Settings layout = job_;
    layout.tensor_parallel_size = tensor;
    layout.sequence_parallel_size = sequence;
    for (const int64_t rows : divisors_of(global_batch_ / replicas, job_.per_device_train_batch_size)) {
      layout.per_device_train_batch_size = rows;
      layout.gradient_accumulation_steps = global_batch_ / replicas / rows;
      if (evaluates_) layout.per_device_eval_batch_size = std::min(job_.per_device_eval_batch_size, rows);
      add_savings(layout);
    }
  }

  void add_savings(Settings layout) {
    for (layout.zero_stage = 0; layout.zero_stage <= 3; ++layout.zero_stage) {
      for (int offloaded = 0; offloaded <= (layout.zero_stage == 3 ? 2 : 1); ++offloaded) {
        layout.offload_optimizer_device = offloaded >= 1 ? "cpu" : "none";
        layout.offload_param_device = offloaded == 2 ? "cpu" : "none";
        for (const bool checkpointing : {false, true}) {
          layout.gradient_checkpointing = checkpointing;
          candidates_.push_back(layout);
        }
      }
    }
  }

  // Planning is the slow part. Activations do not depend on ZeRO or offload, so one plan rules out many
  // layouts.
  std::optional<MemoryUse> memory_if_it_fits(const Settings& layout) {
    const Workload& workload = workload_of(layout);
    MemoryUse least = resident_memory(units_.at(layout.tensor_parallel_size), sharding_of(layout, 0));
    int64_t& activations = activations_[{layout.tensor_parallel_size, layout.sequence_parallel_size,
                                         layout.per_device_train_batch_size, layout.gradient_checkpointing}];
    least.activations = activations;
    if (!limit_.admits(least)) return std::nullopt;
    const MemoryUse first_rank =
        planned_memory({inputs_.model, layout, workload, 0}, layout, limit_.capability);
    activations = first_rank.activations;
    if (!limit_.admits(first_rank)) return std::nullopt;
    const MemoryUse memory = largest_memory(inputs_.model, layout, workload, limit_.capability);
    return limit_.admits(memory) ? std::optional(memory) : std::nullopt;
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
  const int64_t global_batch_;
  bool evaluates_ = false;
  std::vector<Settings> candidates_;
  std::map<int64_t, std::vector<Unit>> units_;  // By the size of the tensor group.
  std::map<std::pair<int64_t, int64_t>, Workload> workloads_;
  std::map<std::tuple<int64_t, int64_t, int64_t, bool>, int64_t> activations_;
};

}  // namespace

std::string Proposal::text() const {
  std::string flags;
  for (const auto& [name, value] : changes) flags += fmt::format("--{} {} ", name, value);
  return fmt::format(
      "{}({} on the device{})", flags.empty() ? "the job as it is " : flags, bytes_text(memory.on_device()),
      memory.offloaded > 0 ? fmt::format(", {} on the host", bytes_text(memory.offloaded)) : "");
}

std::vector<Proposal> propose_layouts(const JobInputs& inputs, const Settings& settings,
                                      const Workload& workload, const MemoryLimit& limit) {
  return Search(inputs, settings, workload, limit).run();
}

std::string advice_from(const std::vector<Proposal>& proposals, const GivenSettings& resolved) {
  if (proposals.empty())
    return "No layout of these ranks fits; use more devices, a lower max_length, or bf16 if the job is in "
           "fp32";
  std::string text = "These fit, and give the same result:";
  for (const Proposal& proposal : proposals) text += "\n  " + proposal.text();
  for (const auto& pinned : notes_in(resolved, NoteKind::pinned)) {
    if (std::ranges::any_of(proposals,
                            [&](const Proposal& each) { return each.changes.contains(pinned.first); }))
      text += fmt::format("\n{} is fixed in {}; change it there, or make it \"auto\"", pinned.first,
                          pinned.second.origin);
  }
  return text;
}

}  // namespace troupe
