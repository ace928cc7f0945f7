#include "job/setup/resident_base.hpp"

#include <spdlog/logger.h>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "io/input_file.hpp"
#include "job/setup/job_summary.hpp"
#include "job/setup/memory_limit.hpp"
#include "job/setup/speed_settings.hpp"
#include "model/families/families.hpp"
#include "model/objectives/tenant_losses.hpp"
#include "model/plan/rank_plan.hpp"
#include "model/weights/tenant_files.hpp"

namespace troupe {
namespace {

constexpr int64_t most_turn_documents = 1024;

// The sizes that give way to the memory, unless the operator has chosen them.
struct ResidentSizes {
  struct Size {
    Size(std::optional<int64_t> chosen, int64_t wanted, int64_t smallest)
        : value(chosen.value_or(wanted)), least(chosen.value_or(std::min(wanted, smallest))) {}

    bool halve() { return std::exchange(value, std::max(least, value / 2)) > least; }

    int64_t value;
    int64_t least;
  };

  Size length;
  Size pool_ranks;
  Size cache_tokens;
  Size sequences;
};

SamplerSize resident_sampler(const ResidentSizes& sizes, int64_t usual_tokens, bool cache_is_chosen) {
  SamplerSize sampler{.sequences = sizes.sequences.value,
                      .longest = sizes.length.value,
                      .prefill = std::max(sizes.length.value, usual_tokens),
                      .pages = sizes.cache_tokens.value / SamplerSize::page_size,
                      .slots = 2 * sizes.sequences.value};
  if (cache_is_chosen && sampler.pages < sampler.pages_in_sequence()) {
    throw InputError(
        "kv_cache_tokens is {}, but a sequence of max_length {} can take {}; raise it, or lower max_length",
        sizes.cache_tokens.value, sampler.longest, sampler.pages_in_sequence() * SamplerSize::page_size);
  }
  sampler.pages =
      std::clamp(sampler.pages, sampler.pages_in_sequence(), sampler.sequences * sampler.pages_in_sequence());
  return sampler;
}

JobRequest without_training(JobRequest request) {
  request.task = JobTask::predict;
  return request;
}

Settings checked_for_tenants(const JobSetup& setup, const ResidentOptions& options) {
  if (setup.settings.fp16) {
    throw InputError(
        "fp16 needs a loss scale, and clients' losses have sizes that the service cannot know; use bf16, or "
        "leave "
        "both out");
  }
  if (options.resident_lora_ranks && options.resident_lora_ranks < options.max_lora_rank) {
    throw InputError("resident_lora_ranks is {}, which has no room for max_lora_rank {}; raise it to that",
                     *options.resident_lora_ranks, *options.max_lora_rank);
  }
  return setup.settings;
}

}  // namespace

ResidentBase::ResidentBase(const JobRequest& request, const ResidentOptions& options,
                           const std::filesystem::path& scratch, JobObserver& observer)
    : setup_(request, observer.log()),
      model_(checked_for_tenants(setup_, options), without_training(request), {.scratch = scratch}, observer),
      given_(setup_.given) {
  const std::string& name = setup_.settings.model_name_or_path;
  if (model_.needs.classes > 0 || !model_.needs.is_causal)
    throw InputError(
        "base_model {} does not continue texts, as the step service needs; name a language model", name);
  if (model_.needs.positions > 0 && setup_.settings.max_length > model_.needs.positions)
    throw InputError("max_length is {}, but {} has {} positions; leave it out", *setup_.settings.max_length,
                     name, model_.needs.positions);
  given_.emplace("head_chunk_size", GivenValue{std::to_string(usual_tokens() / 2), "the step service"});
  settings_ = parse_settings(given_);
  const Model model = make_model(model_.config, {}, tenant_losses);
  whole_ = record(model, {.purpose = Purpose::evaluation, .max_tenant_rank = 1});
  fit(model, options);

  spdlog::logger& log = observer.log();
  log.info("Base:   {} in {} on {}; max_length {}, max_lora_rank {}, resident_lora_ranks {}{}", name,
           name_of(settings_.dtype()), setup_.gpus.empty() ? "the CPU" : setup_.gpus[0].name, max_length(),
           workload_.tenants.max_rank, workload_.tenants.pool_ranks,
           settings_.gradient_checkpointing ? ", gradient_checkpointing" : "");
  log.info(layout_line(settings_));
  log.info(sampler_line(workload_));
}

// Enough to keep the matmuls efficient, and few enough for short turns.
int64_t ResidentBase::usual_tokens() const { return setup_.gpus.empty() ? 2048 : 8192; }

void ResidentBase::fit(const Model& model, const ResidentOptions& options) {
  const MemoryLimit limit = MemoryLimit::of(setup_);
  const int64_t sequences = settings_.sampling_batch_size.value_or(setup_.gpus.empty() ? 80 : 320);
  const int64_t cached = settings_.kv_cache_tokens.value_or(INT64_MAX) - 2 * SamplerSize::page_size;
  const int64_t max_rank =
      options.max_lora_rank.value_or(std::min<int64_t>(128, options.resident_lora_ranks.value_or(128)));
  ResidentSizes sizes{
      {settings_.max_length, std::max<int64_t>(std::min({model_.context, int64_t{32768}, cached}), 2),
       usual_tokens()},
      {options.resident_lora_ranks, std::max<int64_t>(512, max_rank), options.max_lora_rank.value_or(8)},
      {settings_.kv_cache_tokens, 1024 * sequences, 1},
      {settings_.sampling_batch_size, sequences, 8}};
  while (true) {
    const int64_t tokens = std::max(sizes.length.value, usual_tokens());
    const BatchShape capacity{tokens, most_turn_documents, tokens, sizes.length.value};
    const SamplerSize sampler =
        resident_sampler(sizes, usual_tokens(), settings_.kv_cache_tokens.has_value());
    workload_ = {.train_capacity = capacity,
                 .eval_capacity = capacity,
                 .trains = false,
                 .sampler = sampler,
                 .round_documents = capacity.widened(sampler.capacity()).documents * setup_.mesh.data_size(),
                 .tenants = {std::min(max_rank, sizes.pool_ranks.value), sizes.pool_ranks.value,
                             options.adapter_host_bytes.value_or(limit.host / 4)}};
    const MemoryUse use = largest_memory(model, settings_, workload_, limit.capability);
    const std::optional<std::string> objection = limit.objection_to(use);
    if (!objection && !setup_.gpus.empty())
      given_.merge(
          speed_settings_for(model, settings_, workload_, limit.usable_on_device() - use.on_device()));
    if (!objection) return;
    bool has_shrunk = false;
    for (ResidentSizes::Size* size : {&sizes.length, &sizes.pool_ranks, &sizes.cache_tokens})
      has_shrunk |= size->halve();
    if (has_shrunk || sizes.sequences.halve()) continue;
    if (given_.emplace("gradient_checkpointing", GivenValue{"true", "the memory's limit"}).second) {
      settings_ = parse_settings(given_);
      return fit(model, options);
    }
    throw InputError(
        "base_model {} cannot fit: {}. Leave out the sizes that you gave, pass --load_in_4bit or a lower "
        "head_chunk_size, or use more ranks with tensor_parallel_size",
        settings_.model_name_or_path, *objection);
  }
}

PassLimits ResidentBase::limits() const {
  PassLimits limits{setup_.mesh.data_size(),
                    usual_tokens(),
                    most_turn_documents,
                    {settings_.head_chunk_size.value()},
                    setup_.mesh.sequence_size() > 1,
                    whole_.rope_switch,
                    setup_.mesh.expert_size() > 1,
                    workload_.tenants.pool_ranks};
  if (settings_.mlp_tile_size) limits.tiles.push_back(*settings_.mlp_tile_size);
  return limits;
}

std::string ResidentBase::location() const {
  const std::string& name = settings_.model_name_or_path;
  return is_present(name) ? std::filesystem::canonical(name).string() : name;
}

std::string ResidentBase::adapter_config(const LoraShape& shape) const {
  const std::string& name = settings_.model_name_or_path;
  std::vector<std::string> modules;
  std::vector<std::string> stacks;
  for (const TenantSite& site : whole_.tenant_sites) {
    if (!(shape.*site.part)) continue;
    for (const TenantSite::Branch& branch : site.branches)
      site.experts > 0 ? stacks.push_back(site.stack) : modules.push_back(peft_name(branch.module));
  }
  const bool is_transposed = std::ranges::any_of(whole_.parameters.all, [](const Parameter& parameter) {
    return parameter.role == Parameter::Role::transposed_linear;
  });
  // The hub's cache names a snapshot by its commit.
  return Json{{"peft_type", "LORA"},
              {"task_type", "CAUSAL_LM"},
              {"base_model_name_or_path", location()},
              {"revision", is_present(name) ? Json() : Json(model_.sources.model.filename().string())},
              {"r", shape.rank},
              {"lora_alpha", static_cast<int>(LoraShape::alpha)},
              {"lora_dropout", 0.0},
              {"bias", "none"},
              {"fan_in_fan_out", is_transposed},
              {"inference_mode", true},
              {"target_modules", modules},
              {"target_parameters", stacks.empty() ? Json() : Json(stacks)}}
      .dump(2, ' ', false, Json::error_handler_t::replace);
}

std::vector<TensorInfo> ResidentBase::adapter_tensors(const LoraShape& shape, bool with_moments) const {
  return tenant_tensors({whole_.tenant_sites, shape}, with_moments);
}

control::Assignment ResidentBase::assignment(int64_t rank, const machines::StartRanks& start,
                                             const std::filesystem::path& folder) const {
  return {.settings = given_,
          .model_folder = model_.sources.model,
          .model_config = model_.config.json().dump(),
          .model_files = model_.sources.model_files,
          .saving_folder = folder,
          .threads = settings_.cpu_threads.value_or(
              std::max<int64_t>(1, available_cores() / setup_.ranks_on_host())),
          .workload = workload_,
          .gpu = start.gpus.empty() ? std::nullopt : std::optional(start.gpus.at(rank)),
          .transport = start.transport,
          .kernel_faults = start.kernel_faults};
}

}  // namespace troupe
