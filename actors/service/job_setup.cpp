#include "actors/service/job_setup.hpp"

#include <spdlog/logger.h>

#include <set>

#include "actors/service/hardware.hpp"
#include "config/declarations.hpp"
#include "config/rate_schedule.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

// A launcher that starts several processes on a host means one for each GPU.
GivenSettings with_default_ranks(GivenSettings given, const Launch& launch, int64_t gpus) {
  const int64_t each = launch.machines_on_host == 1 ? std::max<int64_t>(gpus, 1) : 1;
  given.try_emplace("num_processes",
                    GivenValue{std::to_string(launch.machines * each), "the number of devices"});
  return given;
}

}  // namespace

JobSetup::JobSetup(const JobRequest& request, spdlog::logger& log)
    : launch(request.launch),
      gpus(choose_gpus(request, log)),
      given(with_default_ranks(request.settings, launch, std::ssize(gpus))),
      settings(parse_settings(given)),
      mesh(settings) {
  if (mesh.ranks() % launch.machines != 0) {
    throw InputError(
        "num_processes {} cannot be shared evenly by the {} machines or launched processes; it counts the "
        "ranks of all of them, so use {}",
        mesh.ranks(), launch.machines, round_up(mesh.ranks(), launch.machines));
  }
  make_rate_schedule(settings, 0, 1);
  if (settings.offload_param_device == "cpu" && !settings.offloads_weights() && launch.machine == 0)
    log.warn("offload_param_device has no effect at zero_stage {}; it needs stage 3", settings.zero_stage);
}

std::vector<std::string> JobSetup::gpu_ids() const {
  std::vector<std::string> ids;
  ids.reserve(gpus.size());
  for (const Gpu& gpu : gpus) ids.push_back(gpu.id);
  return ids;
}

machines::Facts JobSetup::facts() const {
  // Paths may differ from host to host. What they hold is compared later.
  const std::set<std::string_view> local{"model_name_or_path",
                                         "dataset_name",
                                         "eval_dataset_name",
                                         "output_dir",
                                         "overwrite_output_dir",
                                         "resume_from_checkpoint",
                                         "trace",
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
