#include "job/setup/job_summary.hpp"

#include <fmt/format.h>

#include "model/quantisation_config.hpp"

namespace troupe {
namespace {

const char* batch_items(const Settings& settings) {
  if (settings.goal() == Goal::grpo) return "completions";
  if (settings.goal() == Goal::dpo || settings.goal() == Goal::reward) return "pairs";
  return settings.packing ? "packs" : "rows";
}

std::string shares_in(const BatchAssignment& step) {
  if (!step.shares_rest)
    return fmt::format(" = {} per device x {} accumulated x {} data ranks", step.micro_batch_size,
                       step.micro_batches(), step.ranks);
  const int64_t fewest = step.rows.size() / step.ranks;
  return fmt::format(", {}{} on each of {} data ranks, as {} accumulated x at most {} per device", fewest,
                     step.rows.size() % step.ranks > 0 ? fmt::format(" or {}", fewest + 1) : "", step.ranks,
                     step.micro_batches(), step.micro_batch_size);
}

}  // namespace

std::string model_line(const Settings& settings, const JobInputs& inputs) {
  const auto text = [](int64_t count) {
    const auto size = static_cast<double>(count);
    if (size < 1e5) return std::to_string(count);
    return fmt::format("{:.1f}{}", size / (size < 1e9 ? 1e6 : 1e9), size < 1e9 ? "M" : "B");
  };
  // MXFP4 experts that are trained are decoded.
  const QuantisationScheme scheme = scheme_of(inputs.config);
  const bool is_packed = scheme.is_of_bitsandbytes() || (scheme.present() && settings.trains_adapter());
  return fmt::format(
      "Model:  {}, {} parameters{}{}", settings.model_name_or_path, text(inputs.parameters.count()),
      settings.trains_adapter()
          ? fmt::format(", of which the adapter has {}", text(inputs.parameters.trained_count()))
          : "",
      is_packed ? "; the base is in " + scheme.name() : "");
}

std::string data_line(const Settings& settings, const JobInputs& inputs, const Workload& workload) {
  const bool has_prompts = settings.goal() == Goal::grpo;
  return fmt::format("Data:   {} training {}, {} held out; at most {} tokens in a micro-batch{}",
                     has_prompts ? inputs.rows->train_row_count() : workload.train_rows,
                     has_prompts ? "prompts" : batch_items(settings), workload.eval_rows,
                     workload.train_capacity.tokens,
                     inputs.shares_prompts ? ", which has each prompt once" : "");
}

std::string sampler_line(const Workload& workload) {
  return fmt::format(
      "Sample: {} sequences at a time on each data rank, with a key/value cache of {} tokens{}",
      workload.sampler.sequences, workload.sampler.pages * SamplerSize::page_size,
      workload.sampler.holds_weights ? ", and gathered weights" : "");
}

std::string layout_line(const Settings& settings) {
  const Mesh mesh(settings);
  return fmt::format("Layout: {} data x {}{} tensor ranks, {}ZeRO stage {}{}{}{}", mesh.data_size(),
                     mesh.sequence_size() > 1 ? fmt::format("{} sequence x ", mesh.sequence_size()) : "",
                     mesh.tensor_size(),
                     mesh.expert_size() > 1 ? fmt::format("experts over {} ranks, ", mesh.expert_size()) : "",
                     settings.zero_stage, settings.gradient_checkpointing ? ", gradient checkpointing" : "",
                     settings.activation_offloading ? ", activations offloaded" : "",
                     settings.offloads_weights() ? ", state and weights offloaded"
                     : settings.offloads_state() ? ", state offloaded"
                                                 : "");
}

std::string batch_line(const Settings& settings, const StepSchedule& schedule, bool knows_steps) {
  return fmt::format("Batch:  {} {}{}{}", schedule.global_batch(), batch_items(settings),
                     shares_in(full_step_of(settings)),
                     knows_steps ? fmt::format("; {} steps", schedule.steps()) : "");
}

std::string memory_line(int64_t rank, const MemoryUse& memory) {
  const auto mebibytes = [](int64_t bytes) { return ceil_div(bytes, 1 << 20); };
  return fmt::format(
      "Memory: rank {} has {} MiB of weights, {} of gradients, {} of optimizer state, {} of ZeRO buffers and "
      "{} of activations{}{}",
      rank, mebibytes(memory.weights), mebibytes(memory.gradients), mebibytes(memory.optimizer),
      mebibytes(memory.buffers), mebibytes(memory.activations),
      memory.workspaces > 0
          ? fmt::format(", and {} for CUDA, its libraries and NCCL", mebibytes(memory.workspaces))
          : "",
      memory.offloaded > 0 ? fmt::format(", and {} offloaded", mebibytes(memory.offloaded)) : "");
}

}  // namespace troupe
