#include "job/setup/layout_search.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "job/setup/layout_ranking.hpp"

namespace troupe {
namespace {

constexpr size_t most_exact_proposals = 3;
constexpr size_t most_inexact_proposals = 2;

// The gain in speed for which other numbers are worth a mention, where something milder fits.
constexpr double worthwhile_gain = 2;

struct LeanerJob {
  Settings settings;
  std::string effect;
};

void add_leaner_states(const Settings& job, std::vector<LeanerJob>& jobs) {
  const bool has_moments = job.moments() == 2 && !job.has_8bit_moments();
  Settings eight_bits = job;
  eight_bits.optim = "adamw_8bit";
  if (has_moments) jobs.push_back({eight_bits, "AdamW's moments are rounded to 8 bits"});
  if (job.dtype() != DType::bf16 || job.pure_bf16 || job.optim == "rmsprop") return;
  Settings pure = job;
  pure.pure_bf16 = eight_bits.pure_bf16 = true;
  jobs.push_back({pure, "updates are rounded to bf16 at random, with no fp32 master weights"});
  if (has_moments)
    jobs.push_back({eight_bits, "updates are rounded to bf16 at random, and AdamW's moments to 8 bits"});
}

void add_leaner_bases(Settings job, bool has_experts, std::vector<LeanerJob>& jobs) {
  std::string adapter;
  if (!job.trains_adapter()) {
    job.use_peft = true;
    if (job.lora_target_modules.empty()) job.lora_target_modules = {"all-linear"};
    if (has_experts) job.lora_dropout = 0;  // The experts' adapters take no dropout.
    jobs.push_back({job, "only a LoRA adapter is trained, which usually needs a higher learning_rate"});
    adapter = "only a LoRA adapter is trained, and ";
  } else if (!job.load_in_8bit && !job.load_in_4bit) {
    job.load_in_8bit = true;
    jobs.push_back({job, "the frozen weights are rounded to 8 bits"});
  }
  if (!job.load_in_4bit) {
    job.load_in_8bit = false;
    job.load_in_4bit = true;
    job.bnb_4bit_quant_type = "nf4";
    jobs.push_back({job, adapter + "the frozen weights are rounded to 4 bits"});
  }
  if (!std::exchange(job.use_bnb_nested_quant, true))
    jobs.push_back({job, adapter + "the frozen weights are rounded to 4 bits, and their scales to 8"});
}

// The mildest comes first.
std::vector<LeanerJob> leaner_jobs(const Settings& job, const Parameters& parameters) {
  std::vector<LeanerJob> jobs;
  add_leaner_states(job, jobs);
  add_leaner_bases(job, std::ranges::any_of(parameters.all, &Parameter::is_experts), jobs);
  return jobs;
}

std::optional<Model> model_if_allowed(const JobInputs& inputs, const Settings& settings) {
  try {
    return inputs.model_under(settings);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<Proposal> propose_layouts(const JobInputs& inputs, const Settings& settings,
                                      const Workload& workload, const MemoryLimit& limit) {
  LayoutRanking ranking(inputs, settings, workload, limit);
  std::vector<Proposal> proposals = ranking.best(inputs.model, settings, most_exact_proposals);
  const double unhindered = ranking.unhindered_seconds();
  const size_t most = proposals.size() + most_inexact_proposals;
  double longest = proposals.empty() ? LayoutRanking::any_time : proposals[0].step.seconds / worthwhile_gain;
  for (const LeanerJob& leaner : leaner_jobs(settings, inputs.parameters)) {
    if (proposals.size() == most || (!proposals.empty() && longest < unhindered)) break;
    const std::optional<Model> model = model_if_allowed(inputs, leaner.settings);
    if (!model) continue;
    const std::vector<Proposal> found = ranking.best(*model, leaner.settings, 1, longest);
    if (found.empty() || found[0].step.seconds > longest) continue;
    proposals.emplace_back(found[0]).effect = leaner.effect;
    longest = found[0].step.seconds / worthwhile_gain;
  }
  return proposals;
}

}  // namespace troupe
