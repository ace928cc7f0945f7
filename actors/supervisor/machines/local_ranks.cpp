#include "actors/supervisor/machines/local_ranks.hpp"

#include <spdlog/logger.h>
#include <unistd.h>

#include "comm/control/addresses.hpp"
#include "job/setup/hardware.hpp"

namespace troupe {
namespace {

// A socket's path is limited to about a hundred characters.
std::filesystem::path socket_parent(const Environment& environment) {
  constexpr size_t longest = 70;
  const std::filesystem::path folder = std::filesystem::absolute(environment.temporary_folder());
  // Clusters clear temporary folders while jobs run, and a restart needs one again.
  std::error_code unwritable;
  std::filesystem::create_directories(folder, unwritable);
  return folder.string().size() <= longest && !unwritable ? folder : Environment().temporary_folder();
}

}  // namespace

LocalRanks::LocalRanks(const JobRequest& request, const Settings& settings, const machines::StartRanks& start,
                       const Assign& assign, const LocalRanksListener& listener, spdlog::logger& log)
    : launch_(request.launch), socket_folder_(socket_parent(request.environment)) {
  const int64_t attempt = start.attempt;
  const std::string endpoint = "ipc://" + (socket_folder_->path() / "control").string();
  channel_ = Channel::listen(endpoint, [listener, attempt](int64_t rank, std::string frame) {
    listener.send(message::RankSaid{attempt, rank, std::move(frame)});
  });
  const std::string program = request.rank_program.empty() ? request.worker_program : request.rank_program;
  const Range own = start.ranks_on(launch_.machine);
  for (int64_t rank = own.begin; rank < own.end; ++rank) {
    const std::vector<std::string> command{program, "rank", std::to_string(rank), endpoint,
                                           std::to_string(::getpid())};
    const Environment environment = start.gpus.empty()
                                        ? request.environment
                                        : gpu_environment(request.environment, settings, start, rank);
    const auto on_end = [listener, attempt, rank](bool cleanly, std::string how) {
      listener.send(message::RankEnded{attempt, rank, cleanly, std::move(how)});
    };
    const control::Assignment& assignment = ungreeted_[rank] = assign(rank);
    std::vector<int> inherited = request.held_by_ranks;
    inherited.insert(inherited.end(), assignment.stores.begin(), assignment.stores.end());
    inherited.insert(inherited.end(), assignment.snapshot_buffers.begin(), assignment.snapshot_buffers.end());
    for (const auto& [writer, descriptor] : assignment.snapshot_files) inherited.push_back(descriptor);
    for (const auto* files : {&assignment.model_files, &assignment.adapter_files}) {
      for (const auto& [name, descriptor] : *files) inherited.push_back(descriptor);
    }
    ranks_[rank] = std::make_unique<ChildProcess>(command, environment, inherited, on_end);
    log.debug("rank {} is process {}", rank, ranks_[rank]->id());
  }
}

LocalRanks::~LocalRanks() {
  for (const auto& [rank, process] : ranks_) process->kill();
}

void LocalRanks::greet(int64_t rank) {
  tell(rank, control::encode(ungreeted_.at(rank)));
  ungreeted_.erase(rank);
  // With everyone connected the socket needs no name, and so none is left behind if this process is killed.
  if (ungreeted_.empty()) socket_folder_.reset();
}

std::string LocalRanks::account_of(const message::RankEnded& ended) const {
  return fmt::format("(process {}{}) {}", ranks_.at(ended.rank)->id(),
                     launch_.is_one_host() ? "" : " on " + host_name(), ended.how);
}

}  // namespace troupe
