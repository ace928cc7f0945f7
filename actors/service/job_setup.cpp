#include "actors/service/job_setup.hpp"

#include <spdlog/logger.h>

#include <set>

#include "actors/service/hardware.hpp"
#include "config/declarations.hpp"
#include "config/rate_schedule.hpp"
#include "config/resolution.hpp"
#include "config/settings_report.hpp"
#include "config/sheet.hpp"
#include "core/error.hpp"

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

std::string unreported_mark() { return aside_name(Aside::pending, "no report"); }

}  // namespace

GivenSettings unreported(GivenSettings given) {
  given[unreported_mark()] = {};
  return given;
}

JobSetup::JobSetup(const JobRequest& request, spdlog::logger& log)
    : JobSetup(request, expand_settings(request.settings), log) {}

JobSetup::JobSetup(const JobRequest& request, const GivenSettings& expanded, spdlog::logger& log)
    : launch(request.launch),
      visible_gpus(choose_gpus(request, expanded, log)),
      gpus(chosen_among(visible_gpus)),
      resolved(resolve_settings(expanded, launch.machines, default_ranks(launch, std::ssize(gpus)))),
      given(without_asides(resolved)),
      settings(parse_settings(given)),
      mesh(settings) {
  if (mesh.ranks() % launch.machines != 0) {
    throw InputError(
        "num_processes {} cannot be shared evenly by the {} machines or launched processes; it counts the "
        "ranks of all of them, so use {}",
        mesh.ranks(), launch.machines, round_up(mesh.ranks(), launch.machines));
  }
  make_rate_schedule(settings, 0, 1);
  if (launch.machine != 0 || resolved.contains(unreported_mark())) return;
  if (const auto ids = resolved.find(aside_name(Aside::pending, "gpu_ids"));
      ids != resolved.end() && gpus.empty())
    log.warn("gpu_ids (from {}) has no effect, since no GPU is in use", source_in(ids->second.origin));
  const SettingsReport report(resolved);
  for (const std::string& warning : report.warnings) log.warn(warning);
  for (const std::string& remark : report.remarks) log.info(remark);
}

std::vector<std::string> JobSetup::gpu_ids() const {
  std::vector<std::string> ids;
  ids.reserve(visible_gpus.size());
  for (const Gpu& gpu : visible_gpus) ids.push_back(gpu.id);
  return ids;
}

machines::Facts JobSetup::facts() const {
  // Paths may differ from host to host. What they hold is compared later.
  const std::set<std::string_view> local{"model_name_or_path",
                                         "adapter_name_or_path",
                                         "chat_template_path",
                                         "dataset_name",
                                         "eval_dataset_name",
                                         "output_dir",
                                         "overwrite_output_dir",
                                         "resume_from_checkpoint",
                                         "trace",
                                         "logging_dir",
                                         "run_name",
                                         "log_level",
                                         "disable_tqdm",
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
