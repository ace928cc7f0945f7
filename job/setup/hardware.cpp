#include "job/setup/hardware.hpp"

#include <spdlog/logger.h>

#include <algorithm>
#include <future>

#include "comm/control/addresses.hpp"
#include "config/number.hpp"
#include "config/setting_value.hpp"
#include "config/settings_notes.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "io/input_file.hpp"
#include "job/child_process.hpp"

namespace troupe {
namespace {

using control::Transport;

// Waking several idle GPUs can take tens of seconds.
constexpr std::chrono::seconds survey_deadline{120};

}  // namespace

CudaSurvey survey_gpus(const std::filesystem::path& worker_program, const Environment& environment) {
  const File answer = File::unnamed(environment.temporary_folder());
  std::promise<std::string> failure;
  std::future<std::string> ended = failure.get_future();
  const ChildProcess child(
      {worker_program, "survey", std::to_string(answer.descriptor())}, environment, {answer.descriptor()},
      [&](bool cleanly, const std::string& how) { failure.set_value(cleanly ? "" : how); });
  const std::string how = ended.wait_for(survey_deadline) == std::future_status::ready ? ended.get() : "hung";
  if (!how.empty())
    return {.problem =
                fmt::format("the process that looks for GPUs {}; check the driver with nvidia-smi", how)};
  std::string frame(answer.size(), '\0');
  answer.read(0, frame.data(), std::ssize(frame));
  return control::decode_survey(frame);
}

bool has_unusable_gpu(const CudaSurvey& survey, const Environment& environment) {
  const bool hidden =
      environment.is_empty("CUDA_VISIBLE_DEVICES") || environment.get("CUDA_VISIBLE_DEVICES") == "-1";
  return !survey.problem.empty() && !survey.has_no_gpu && !hidden &&
         (!survey.driver.empty() || is_present("/dev/nvidiactl"));
}

void keep_named_gpus(std::vector<Gpu>& gpus, const GivenValue& gpu_ids, const Environment& environment) {
  if (gpu_ids.text == "all") return;
  const std::vector<std::string> named = items_of("gpu_ids", gpu_ids);
  if (named.empty()) return;
  // Both count the host's GPUs, so only one can choose among them.
  if (const std::optional<std::string> visible = environment.get("CUDA_VISIBLE_DEVICES")) {
    if (items_of("CUDA_VISIBLE_DEVICES", {*visible, "the environment"}) == named) return;
    throw InputError(
        "gpu_ids is {} (from {}), but CUDA_VISIBLE_DEVICES is {}; drop one, or give --gpu_ids all",
        gpu_ids.text, gpu_ids.origin, *visible);
  }
  std::vector<Gpu> kept(gpus.size());
  for (const std::string& item : named) {
    const double index = parse_number(item).value_or(-1);
    if (index < 0 || index >= static_cast<double>(gpus.size()) || index != std::floor(index)) {
      throw InputError("gpu_ids is {} (from {}); it takes all, or numbers from 0 to {} on this host",
                       gpu_ids.text, gpu_ids.origin, std::ssize(gpus) - 1);
    }
    kept[static_cast<size_t>(index)] = gpus[static_cast<size_t>(index)];
  }
  gpus = std::move(kept);
}

std::vector<Gpu> choose_gpus(const JobRequest& request, const GivenSettings& expanded, spdlog::logger& log) {
  const Settings settings = parse_settings(expanded);
  const std::optional<bool> use_cpu = settings.use_cpu;
  if (use_cpu == true) return {};
  CudaSurvey survey = survey_gpus(request.worker_program, request.environment);
  if (survey.problem.empty()) {
    if (const auto ids = expanded.find(note_name(NoteKind::pending, "gpu_ids")); ids != expanded.end())
      keep_named_gpus(survey.gpus, ids->second, request.environment);
    return std::move(survey.gpus);
  }
  const bool unusable = has_unusable_gpu(survey, request.environment);
  if (request.only_plans && (use_cpu == false || unusable || !settings.device_memory.empty())) {
    constexpr int64_t memory = int64_t{80} << 30;
    log.info("Planning for SM90 GPUs{}, since none here can be used: {}",
             settings.device_memory.empty() ? " of 80 GiB" : "", survey.problem);
    return {{.name = "GPU", .capability = 90, .memory = memory, .id = "imagined", .free_memory = memory}};
  }
  if (unusable)
    throw InputError(
        "this host has a GPU, but it cannot be used: {}. To train on the CPU instead, pass --use_cpu",
        survey.problem);
  if (use_cpu == false) throw InputError("use_cpu is false, but no GPU can be used: {}", survey.problem);
  log.log(survey.driver.empty() ? spdlog::level::debug : spdlog::level::warn,
          "training on the CPU, since no GPU can be used: {}", survey.problem);
  return {};
}

int oldest_capability(std::span<const Gpu> gpus) {
  return gpus.empty() ? 0 : std::ranges::min_element(gpus, {}, &Gpu::capability)->capability;
}

std::vector<Transport> transports_for(const Settings& settings, const machines::StartRanks& start,
                                      int capability) {
  std::vector all{Transport::nccl, Transport::nccl_no_nvls, Transport::nccl_no_p2p, Transport::host};
  for (const Transport transport : all) {
    if (settings.gpu_transport == name_of(transport)) return {transport};
  }
  if (start.gpus_shared || start.gpus.empty()) return {Transport::host};
  // NVLS came with Hopper.
  if (capability < 90 || settings.full_determinism) std::erase(all, Transport::nccl_no_nvls);
  return all;
}

std::string_view name_of(Transport transport) {
  return std::array{"nccl", "nccl_no_nvls", "nccl_no_p2p", "host"}.at(static_cast<size_t>(transport));
}

std::string_view description_of(Transport transport) {
  switch (transport) {
    case Transport::nccl: return "by NCCL";
    case Transport::nccl_no_nvls: return "by NCCL without NVLS";
    case Transport::nccl_no_p2p: return "by NCCL without peer-to-peer";
    case Transport::host: break;
  }
  return "through host memory";
}

Environment gpu_environment(Environment environment, const Settings& settings,
                            const machines::StartRanks& start, int64_t rank) {
  const auto set_unless_given = [&](const std::string& name, const char* value) {
    if (!environment.get(name)) environment.set(name, value);
  };
  // A rank has more streams than the default 8 hardware queues, and streams that share one take turns.
  set_unless_given("CUDA_DEVICE_MAX_CONNECTIONS", "32");
  // Given one launch order, this lets communicators overlap safely.
  set_unless_given("NCCL_LAUNCH_ORDER_IMPLICIT", "1");
  // If all ranks are on this host, nothing need listen beyond it.
  if (is_loopback(start.main_address)) set_unless_given("NCCL_SOCKET_IFNAME", "lo");
  if (settings.full_determinism) set_unless_given("NCCL_ALGO", "Ring");
  if (start.transport != Transport::nccl || settings.full_determinism)
    environment.set("NCCL_NVLS_ENABLE", "0");
  if (start.transport == Transport::nccl_no_p2p) environment.set("NCCL_P2P_DISABLE", "1");
  // Ranks that pass for separate hosts may share a GPU. NVIDIA does not support this; it is for tests.
  if (start.gpus_shared) environment.set("NCCL_HOSTID", fmt::format("troupe-rank-{}", rank));
  return environment;
}

}  // namespace troupe
