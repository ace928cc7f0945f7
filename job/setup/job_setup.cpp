#include "job/setup/job_setup.hpp"

#include <spdlog/logger.h>

#include <set>

#include "comm/control/addresses.hpp"
#include "config/declarations.hpp"
#include "config/rate_schedule.hpp"
#include "config/resolution.hpp"
#include "config/settings_layer.hpp"
#include "config/settings_report.hpp"
#include "core/error.hpp"
#include "job/output/checkpoint_store.hpp"
#include "job/setup/hardware.hpp"

namespace troupe {
namespace {

// A launcher that starts several processes on a host means one for each GPU.
int64_t default_ranks(const Launch& launch, int64_t gpus) {
  return launch.machines_on_host == 1 ? std::max<int64_t>(gpus, 1) : 1;
}

std::vector<Gpu> chosen_among(std::vector<Gpu> gpus) {
  std::erase_if(gpus, [](const Gpu& gpu) { return gpu.id.empty(); });
  return gpus;
}

std::span<const Gpu> first_of(const std::vector<Gpu>& gpus, int64_t ranks) {
  return std::span(gpus).first(std::min(std::ssize(gpus), ranks));
}

// A run goes on in fp32 if it began so. A manifest that names no type is from when that was the default.
GivenValue default_bf16(const std::optional<Manifest>& checkpoint, int capability) {
  if (capability < 80)
    return {"false", capability == 0 ? "the default on the CPU" : "the default before SM80"};
  if (checkpoint && (checkpoint->dtype.empty() || checkpoint->dtype == name_of(DType::f32)))
    return {"false", "the checkpoint"};
  return {"true", "the default from SM80 on"};
}

// A run that began in format 1 keeps the max_length that it had, which was 1024 by default.
std::optional<std::string> inherited_max_length(const std::optional<Manifest>& checkpoint) {
  if (!checkpoint || checkpoint->lineage.front() != Manifest::format_1_run) return std::nullopt;
  if (checkpoint->settings.contains("max_length")) return checkpoint->settings.at("max_length");
  const auto packing = checkpoint->data.find("packing");
  return packing != checkpoint->data.end() && packing->second != "false" ? packing->second : "1024";
}

std::optional<std::string> rows_in_order_of_format_1(const std::optional<Manifest>& checkpoint) {
  if (!checkpoint ||
      !(checkpoint->is_of_format_1() || checkpoint->data.contains(Manifest::left_out_rows_key)))
    return std::nullopt;
  return checkpoint->data.contains("rows") ? checkpoint->data.at("rows") : "";
}

// Settles what depends on the devices, or on the checkpoint to resume from.
GivenSettings resolve_for(const GivenSettings& expanded, const Launch& launch, const std::vector<Gpu>& gpus,
                          const std::optional<Manifest>& checkpoint) {
  SettingsLayer layer{
      .values = resolve_settings(expanded, launch.machines, default_ranks(launch, std::ssize(gpus)))};
  const Settings settings = parse_settings(layer.values);
  const int capability = oldest_capability(
      first_of(gpus, ceil_div(settings.num_processes, launch.machines) * launch.machines_on_host));
  layer.values.emplace("bf16", settings.fp16 || settings.bf16 ? GivenValue{"false", "fp16"}
                                                              : default_bf16(checkpoint, capability));
  if (const std::optional<std::string> length = inherited_max_length(checkpoint); length && !length->empty())
    layer.values.emplace("max_length", GivenValue{*length, "the checkpoint"});
  for (const char* name : {"tf32", "gpu_attention", "gpu_link", "gpu_self_check", "matmul_workspace_mib"}) {
    if (const GivenValue* given = layer.find(name); given != nullptr && gpus.empty())
      layer.ignore(fmt::format("{} (on the CPU)", name), given->origin);
  }
  if (const GivenValue* tf32 = layer.find("tf32");
      tf32 != nullptr && settings.tf32 == true && parse_settings(layer.values).dtype() != DType::f32)
    layer.ignore("tf32 (in half precision)", tf32->origin);
  if (capability > 0 && capability < 80 && !settings.fp16) {
    layer.say(NoteKind::warning,
              fmt::format("an SM{} GPU has tensor cores only for fp16, so this job will be "
                          "several times slower than with --fp16",
                          capability));
  }
  return std::move(layer.values);
}

std::string unreported_mark() { return note_name(NoteKind::pending, "no report"); }

bool reports_settings(const JobSetup& setup) {
  return setup.launch.machine == 0 && !setup.resolved.contains(unreported_mark());
}

}  // namespace

GivenSettings unreported(GivenSettings given) {
  given[unreported_mark()] = {};
  return given;
}

JobSetup::JobSetup(const JobRequest& request, spdlog::logger& log)
    : JobSetup(request, expand_settings(request.settings), log) {}

JobSetup::JobSetup(const JobRequest& request, const GivenSettings& expanded, spdlog::logger& log)
    : JobSetup(request, expanded, CheckpointStore::peek(parse_settings(expanded)), log) {}

JobSetup::JobSetup(const JobRequest& request, const GivenSettings& expanded,
                   const std::optional<Manifest>& checkpoint, spdlog::logger& log)
    : launch(request.launch),
      room(request.room),
      visible_gpus(choose_gpus(request, expanded, log)),
      gpus(chosen_among(visible_gpus)),
      resolved(resolve_for(expanded, launch, gpus, checkpoint)),
      given(without_notes(resolved)),
      settings(parse_settings(given)),
      mesh(settings),
      format_1_rows(rows_in_order_of_format_1(checkpoint)) {
  if (mesh.ranks() % launch.machines != 0 && !settings.is_elastic()) {
    throw InputError(
        "num_processes {} cannot be shared evenly by the {} machines or launched processes; it counts the "
        "ranks of all of them, so use {}",
        mesh.ranks(), launch.machines, round_up(mesh.ranks(), launch.machines));
  }
  make_rate_schedule(settings, 0, 1);
  if (!reports_settings(*this)) return;
  if (const auto ids = resolved.find(note_name(NoteKind::pending, "gpu_ids"));
      ids != resolved.end() && gpus.empty())
    log.warn("gpu_ids (from {}) has no effect, since no GPU is in use", source_in(ids->second.origin));
  const SettingsReport report(resolved);
  for (const std::string& warning : report.warnings) log.warn(warning);
  for (const std::string& remark : report.remarks) log.info(remark);
}

void JobSetup::report_defaults(spdlog::logger& log) const {
  const std::string defaults = SettingsReport(resolved).defaults;
  if (reports_settings(*this) && !defaults.empty()) log.info(defaults);
}

std::span<const Gpu> JobSetup::gpus_in_use() const { return first_of(gpus, ranks_on_host()); }

int JobSetup::capability() const { return oldest_capability(gpus_in_use()); }

machines::Hardware JobSetup::hardware() const {
  return {host_name(),  ranks_per_machine(), launch.machines_on_host,
          visible_gpus, host_memory(),       settings.device_memory};
}

machines::Facts JobSetup::facts() const {
  // Paths may differ from host to host, and what they hold is compared later. Only machine 0 logs and
  // uploads.
  const std::set<std::string_view> local{"model_name_or_path",
                                         "adapter_name_or_path",
                                         "cache_dir",
                                         "chat_template_path",
                                         "reward_model_name_or_path",
                                         "dataset_name",
                                         "dataset_mixture",
                                         "eval_dataset_name",
                                         "output_dir",
                                         "overwrite_output_dir",
                                         "resume_from_checkpoint",
                                         "trace",
                                         "logging_dir",
                                         "run_name",
                                         "report_to",
                                         "wandb_project",
                                         "wandb_entity",
                                         "wandb_run_group",
                                         "push_to_hub",
                                         "hub_model_id",
                                         "hub_revision",
                                         "hub_private_repo",
                                         "log_level",
                                         "disable_tqdm",
                                         "reward_funcs_dir",
                                         "use_cpu",
                                         "cpu_threads",
                                         "device_memory",
                                         "num_machines",
                                         "machine_rank",
                                         "main_process_ip",
                                         "main_process_port"};
  machines::Facts facts{{"troupe's version", TROUPE_VERSION},
                        {"the device", gpus.empty() ? "the CPU" : "a GPU"},
                        {"the number of machines", std::to_string(launch.machines)}};
  for (const Declaration& declaration : declarations()) {
    if (!local.contains(declaration.name)) facts.emplace(declaration.name, declaration.text_in(settings));
  }
  return facts;
}

}  // namespace troupe
