#include "job/setup/objective_workload.hpp"

#include "config/generation_shape.hpp"
#include "core/error.hpp"
#include "model/plan/rank_plan.hpp"

namespace troupe {
namespace {

constexpr double least_shared_part = 0.08;

// More would add nothing to the matmuls' efficiency.
constexpr int64_t most_gpu_sequences = 256;
constexpr int64_t most_cpu_sequences = 64;
constexpr int64_t usual_prefill_tokens = 2048;

// What the sampler is given at one time.
struct Demand {
  int64_t prompts = 0;
  int64_t completions = 0;
  int64_t longest_prompt = 0;
  int64_t longest = 0;
};

Demand demand_of(const Workload& workload, const JobInputs& inputs, const Settings& settings) {
  Demand demand{workload.eval_rows, workload.eval_rows};
  if (settings.goal() == Goal::grpo) {
    const GenerationShape shape(settings);
    demand = {std::max(workload.eval_rows, shape.prompts()),
              std::max(workload.eval_rows * shape.eval_group, shape.completions)};
  }
  demand.longest_prompt = (inputs.rows ? inputs.counts.longest : inputs.assumed_length(settings)) - 1;
  demand.longest =
      std::min(demand.longest_prompt + settings.max_completion_length, inputs.longest_sequence(settings));
  return demand;
}

// With the pages that so many sequences could ever need, divided by `thrift`.
SamplerSize sampler_for(const Demand& demand, int64_t sequences, int64_t thrift, const Settings& settings) {
  constexpr int64_t page = SamplerSize::page_size;
  const int64_t prompts = std::min(sequences, demand.prompts);
  const int64_t own_pages = ceil_div(std::min(settings.max_completion_length, demand.longest), page);
  SamplerSize size{
      .sequences = sequences,
      .longest = demand.longest,
      .prefill = std::max(demand.longest, std::min(usual_prefill_tokens, prompts * demand.longest_prompt)),
      .slots = sequences + (demand.completions > demand.prompts ? prompts : 0)};
  const int64_t most = prompts * ceil_div(demand.longest_prompt, page) + sequences * (own_pages + 1);
  size.pages = std::max(most / thrift, size.pages_in_sequence());
  if (!settings.kv_cache_tokens) return size;
  if (*settings.kv_cache_tokens < size.pages_in_sequence() * page) {
    throw InputError(
        "kv_cache_tokens is {}, but the longest prompt and its completion can take {}; raise it to that",
        *settings.kv_cache_tokens, size.pages_in_sequence() * page);
  }
  size.pages = std::min(std::max(most, size.pages_in_sequence()), *settings.kv_cache_tokens / page);
  return size;
}

int64_t sequences_for(const Demand& demand, const Settings& settings, int64_t by_default) {
  return std::min(settings.sampling_batch_size.value_or(by_default),
                  ceil_div(demand.completions, Mesh(settings).data_size()));
}

void set_sampler(Workload& workload, SamplerSize size, const Settings& settings) {
  workload.sampler = size;
  workload.round_documents =
      std::max(workload.round_documents, size.capacity().documents * Mesh(settings).data_size());
}

BatchShape completions_in(const BatchAssignment& batch, int64_t group, const Demand& demand,
                          const JobInputs& inputs, const Settings& settings) {
  const int64_t count = batch.micro_batch_size;
  BatchShape shape{count * demand.longest, count,
                   count * std::min(settings.max_completion_length, demand.longest), demand.longest};
  if (!inputs.shares_prompts) return shape;
  const bool is_aligned = !batch.shares_rest && (count % group == 0 || group % count == 0);
  const int64_t prompts = is_aligned ? ceil_div(count, group) : std::min(count, count / group + 2);
  shape.unshared = shape.tokens;
  shape.tokens = std::min(shape.tokens, prompts * demand.longest_prompt + shape.targets + count);
  return shape;
}

void add_policy(Workload& workload, const JobInputs& inputs, const Settings& settings) {
  const GenerationShape shape(settings);
  const Demand demand = demand_of(workload, inputs, settings);
  if (workload.eval_rows > 0)
    workload.eval_capacity = completions_in({.micro_batch_size = settings.per_device_eval_batch_size},
                                            shape.eval_group, demand, inputs, settings);
  if (!workload.trains) return;
  const int64_t prompts = inputs.rows ? workload.train_rows : shape.prompts();
  if (prompts < shape.prompts()) {
    throw InputError(
        "a generation has {} completions, which at num_generations {} take {} prompts, but there are {}; "
        "add rows, or lower global_batch_size or generation_batch_size",
        shape.completions, shape.group, shape.prompts(), prompts);
  }
  workload.train_rows = prompts / shape.prompts() * shape.steps() * shape.batch;
  workload.train_capacity = completions_in(full_step_of(settings), shape.group, demand, inputs, settings);
}

// The reference's pass over the training rows is an evaluation's, and so are KTO's mismatched rows.
void add_preference(Workload& workload, const JobInputs& inputs, const Settings& settings) {
  if (inputs.rows) {
    workload.eval_capacity = inputs.rows->capacity_in_any_order(settings.per_device_eval_batch_size, true);
  } else if (settings.goal() != Goal::kto) {
    for (BatchShape* shape : {&workload.train_capacity, &workload.eval_capacity})
      *shape = {2 * shape->tokens, 2 * shape->documents, 2 * shape->targets, shape->longest};
  }
  if (!settings.has_reference()) return;
  BatchShape& capacity = workload.eval_capacity;
  capacity = capacity.widened(workload.train_capacity);
  if (settings.goal() != Goal::kto) return;
  capacity.longest = std::min({2 * capacity.longest, settings.max_length.value_or(inputs.context),
                               inputs.longest_sequence(settings)});
  capacity.tokens = capacity.targets = capacity.documents * capacity.longest;
}

}  // namespace

// The load-balancing loss and attention's dropout go by each document's own tokens.
bool shares_prompts(const JobInputs& inputs, const Settings& settings) {
  const Goal goal = settings.goal();
  if (goal == Goal::sft || goal == Goal::kto || settings.share_prompts == false || !inputs.needs.is_causal ||
      (inputs.needs.drops_attention && settings.disable_dropout != true))
    return false;
  const Tape tape =
      record(inputs.model, {.purpose = Purpose::evaluation, .balance_weight = settings.router_aux_loss_coef});
  if (tape.routers.balance_weight > 0) return false;
  if (settings.share_prompts) return true;
  if (goal != Goal::grpo) return inputs.rows->share_in_prompts() >= least_shared_part;
  const auto longest = static_cast<double>(inputs.counts.longest);
  return longest >= least_shared_part * (longest + static_cast<double>(settings.max_completion_length));
}

Workload with_objective(Workload workload, const JobInputs& inputs, const Settings& settings) {
  const Goal goal = settings.goal();
  if (goal != Goal::sft) {
    const int64_t rows = std::max(global_batch_for(settings),
                                  settings.per_device_eval_batch_size * Mesh(settings).data_size());
    workload.round_documents = rows * (goal == Goal::dpo || goal == Goal::reward ? 2 : 1);
    goal == Goal::grpo ? add_policy(workload, inputs, settings) : add_preference(workload, inputs, settings);
  }
  if (inputs.completes_rows) workload.eval_capacity = {};
  if (goal == Goal::grpo || inputs.completes_rows) {
    const Demand demand = demand_of(workload, inputs, settings);
    set_sampler(workload, sampler_for(demand, sequences_for(demand, settings, 1), INT64_MAX, settings),
                settings);
  }
  return workload;
}

// Few sequences reach their greatest length, so the pages are halved before the sequences are. Gathering the
// weights for each token costs more than having a quarter of the sequences.
Workload with_largest_sampler(Workload workload, const JobInputs& inputs, const Settings& settings,
                              const MemoryLimit& limit) {
  if (workload.sampler.sequences == 0) return workload;
  const Demand demand = demand_of(workload, inputs, settings);
  const int64_t wanted =
      sequences_for(demand, settings, limit.capability > 0 ? most_gpu_sequences : most_cpu_sequences);
  const auto fits = [&](int64_t sequences, int64_t thrift, bool holds_weights) {
    SamplerSize size = sampler_for(demand, std::max(sequences, workload.sampler.sequences), thrift, settings);
    size.holds_weights = holds_weights;
    Workload larger = workload;
    set_sampler(larger, size, settings);
    const bool admits = limit.admits(largest_memory(inputs.model, settings, larger, limit.capability));
    if (admits) workload = larger;
    return admits;
  };
  if (settings.zero_stage == 3 && (fits(wanted, 1, true) || fits(wanted, 2, true) ||
                                   fits(wanted / 2, 2, true) || fits(wanted / 4, 2, true)))
    return workload;
  if (fits(wanted, 1, false)) return workload;
  for (int64_t sequences = wanted, thrift = 2; thrift <= 2 * wanted;
       sequences > workload.sampler.sequences ? sequences /= 2 : thrift *= 2) {
    if (fits(sequences, thrift, false)) break;
  }
  return workload;
}

}  // namespace troupe
