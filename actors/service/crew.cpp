#include "actors/service/crew.hpp"

#include <unistd.h>

#include "actors/service/hardware.hpp"

namespace troupe {
namespace {

// A socket's path is limited to about a hundred characters.
std::filesystem::path socket_parent(const Environment& environment) {
  constexpr size_t longest = 70;
  const std::filesystem::path folder = std::filesystem::absolute(environment.temporary_folder());
  return folder.string().size() <= longest ? folder : Environment().temporary_folder();
}

}  // namespace

Crew::Crew(const JobRequest& request, const PreparedJob& job, int64_t attempt, control::Transport transport,
           const SupervisorAddress& supervisor)
    : job_(job), transport_(transport), socket_folder_(socket_parent(request.environment)) {
  const std::string endpoint = "ipc://" + (socket_folder_->path() / "control").string();
  channel_ = Channel::listen(endpoint, [&supervisor, attempt](int64_t rank, std::string frame) {
    supervisor.send(message::RankSaid{attempt, rank, std::move(frame)});
  });
  const int64_t ranks = job.mesh().ranks();
  for (int64_t rank = 0; rank < ranks; ++rank) {
    const std::vector<std::string> command{request.worker_program, "rank", std::to_string(rank), endpoint,
                                           std::to_string(::getpid())};
    const Environment environment =
        job.gpus() > 0 ? nccl_environment(request.environment, transport, rank, ranks > job.gpus())
                       : request.environment;
    const auto on_end = [&supervisor, attempt, rank](bool cleanly, std::string how) {
      supervisor.send(message::RankEnded{attempt, rank, cleanly, std::move(how)});
    };
    ranks_.push_back(
        std::make_unique<ChildProcess>(command, environment, job.assignment(rank).stores, on_end));
  }
}

Crew::~Crew() {
  for (const std::unique_ptr<ChildProcess>& rank : ranks_) rank->kill();
}

void Crew::answer(int64_t rank, control::Hello /*hello*/) {
  control::Assignment assignment = job_.assignment(rank);
  assignment.transport = transport_;
  tell(rank, assignment);
  // With everyone connected the socket needs no name, and so none is left behind if this process is killed.
  if (++greeted_ == std::ssize(ranks_)) socket_folder_.reset();
}

void Crew::answer(int64_t /*rank*/, const control::PutKey& put) {
  keys_[put.key] = put.value;
  while (const auto waiting = awaited_keys_.extract(put.key))
    tell(waiting.mapped(), control::KeyValue{put.value});
}

void Crew::answer(int64_t rank, const control::GetKey& get) {
  const auto found = keys_.find(get.key);
  if (found != keys_.end()) return tell(rank, control::KeyValue{found->second});
  awaited_keys_.emplace(get.key, rank);
}

void Crew::dismiss() {
  for (int64_t rank = 0; rank < std::ssize(ranks_); ++rank) tell(rank, control::Dismiss{});
}

}  // namespace troupe
