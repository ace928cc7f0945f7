#include "actors/service/hardware.hpp"

#include <spdlog/logger.h>

#include <algorithm>
#include <future>

#include "actors/service/child_process.hpp"
#include "comm/addresses.hpp"
#include "core/error.hpp"
#include "core/file.hpp"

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

std::vector<Gpu> choose_gpus(const JobRequest& request, spdlog::logger& log) {
  const std::optional<bool> use_cpu = parse_settings(request.settings).use_cpu;
  if (use_cpu == true) return {};
  const CudaSurvey survey = survey_gpus(request.worker_program, request.environment);
  if (survey.problem.empty()) return survey.gpus;
  if (use_cpu == false) throw InputError("use_cpu is false, but no GPU can be used: {}", survey.problem);
  const bool has_driver = !survey.driver.empty() || std::filesystem::exists("/dev/nvidiactl");
  log.log(has_driver ? spdlog::level::warn : spdlog::level::debug,
          "training on the CPU, since no GPU can be used: {}", survey.problem);
  return {};
}

machines::StartRanks deal_gpus(const std::vector<std::vector<std::string>>& ids, int64_t ranks_per_machine) {
  machines::StartRanks start;
  std::map<std::string, int64_t> users;
  for (const std::vector<std::string>& seen : ids) {
    for (int64_t rank = 0; rank < ranks_per_machine && !seen.empty(); ++rank) {
      const auto gpu = std::ranges::min_element(seen, {}, [&](const std::string& id) { return users[id]; });
      if (users[*gpu]++ > 0) start.gpus_shared = true;
      start.gpus.push_back(static_cast<int>(gpu - seen.begin()));
    }
  }
  return start;
}

std::vector<Transport> transports_for(const Settings& settings, const machines::StartRanks& start) {
  if (settings.gpu_transport == "nccl") return {Transport::nccl};
  if (settings.gpu_transport == "nccl_no_p2p") return {Transport::nccl_no_p2p};
  if (settings.gpu_transport == "host" || start.gpus_shared || start.gpus.empty()) return {Transport::host};
  return {Transport::nccl, Transport::nccl_no_p2p, Transport::host};
}

std::string_view description_of(Transport transport) {
  switch (transport) {
    case Transport::nccl: return "by NCCL";
    case Transport::nccl_no_p2p: return "by NCCL without peer-to-peer";
    case Transport::host: break;
  }
  return "through host memory";
}

Environment nccl_environment(Environment environment, const machines::StartRanks& start, int64_t rank) {
  // Given one launch order, this lets communicators overlap safely.
  if (!environment.get("NCCL_LAUNCH_ORDER_IMPLICIT")) environment.set("NCCL_LAUNCH_ORDER_IMPLICIT", "1");
  // If all ranks are on this host, nothing need listen beyond it.
  if (is_loopback(start.main_address) && !environment.get("NCCL_SOCKET_IFNAME"))
    environment.set("NCCL_SOCKET_IFNAME", "lo");
  if (start.transport == Transport::nccl_no_p2p) environment.set("NCCL_P2P_DISABLE", "1");
  // Ranks that pass for separate hosts may share a GPU. NVIDIA does not support this; it is for tests.
  if (start.gpus_shared) environment.set("NCCL_HOSTID", fmt::format("troupe-rank-{}", rank));
  return environment;
}

}  // namespace troupe
