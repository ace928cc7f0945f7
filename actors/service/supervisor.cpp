#include "actors/service/supervisor.hpp"

#include <spdlog/logger.h>
#include <unistd.h>

#include "core/error.hpp"

namespace troupe {
namespace {

// When a rank dies its peers report broken connections. Waiting this long lets the death be the cause named.
constexpr std::chrono::milliseconds grace{300};

// A socket's path is limited to about a hundred characters.
std::filesystem::path socket_parent(const Environment& environment) {
  constexpr size_t longest = 70;
  const std::filesystem::path folder = std::filesystem::absolute(environment.temporary_folder());
  return folder.string().size() <= longest ? folder : Environment().temporary_folder();
}

}  // namespace

Supervisor::Supervisor(const JobRequest& request, JobObserver& observer, const SupervisorAddress& self,
                       std::function<void(JobResult)> on_success)
    : request_(request), observer_(observer), self_(self), on_success_(std::move(on_success)) {}

Supervisor::~Supervisor() {
  for (const std::unique_ptr<ChildProcess>& rank : ranks_) rank->kill();
}

void Supervisor::on(message::Start /*start*/) {
  job_.emplace(request_, observer_);
  history_.emplace(job_->timetable(), job_->mesh().ranks());

  const std::string endpoint =
      "ipc://" + (socket_folder_.emplace(socket_parent(request_.environment)).path() / "control").string();
  channel_ = Channel::listen(endpoint, [this](int64_t rank, std::string frame) {
    self_.send(message::RankSaid{rank, std::move(frame)});
  });
  for (int64_t rank = 0; rank < job_->mesh().ranks(); ++rank) {
    const std::vector<std::string> command{request_.worker_program, "rank", std::to_string(rank), endpoint,
                                           std::to_string(::getpid())};
    ranks_.push_back(std::make_unique<ChildProcess>(
        command, job_->assignment(rank).stores, [this, rank](bool cleanly, std::string how) {
          self_.send(message::RankEnded{rank, cleanly, std::move(how)});
        }));
    observer_.log().debug("rank {} is process {}", rank, ranks_.back()->id());
  }
}

void Supervisor::on(const message::RankSaid& said) {
  TROUPE_ASSERT(said.rank >= 0 && said.rank < std::ssize(ranks_));
  std::visit([&](const auto& report) { hear(said.rank, report); }, control::decode_report(said.frame));
}

void Supervisor::on(const message::RankEnded& ended) {
  const pid_t id = ranks_[ended.rank]->id();
  if (!is_everyone(finished_))
    throw RunError("{}, rank {} (process {}) {}", moment(), ended.rank, id, ended.how);
  if (!ended.cleanly)
    observer_.log().warn("rank {} (process {}) {} after the model was saved", ended.rank, id, ended.how);
  if (is_everyone(++ended_)) on_success_(history_->result(job_->settings().output_dir));
}

void Supervisor::on(message::GraceOver /*over*/) { std::rethrow_exception(first_failure_); }

void Supervisor::on(message::Stop /*stop*/) {
  if (!is_everyone(finished_)) throw JobStopped();
}

void Supervisor::hear(int64_t rank, control::Hello /*hello*/) {
  tell(rank, job_->assignment(rank));
  // With everyone connected the socket needs no name, and so none is left behind if this process is killed.
  if (is_everyone(++greeted_)) socket_folder_.reset();
}

void Supervisor::hear(int64_t /*rank*/, const control::PutKey& put) {
  keys_[put.key] = put.value;
  while (const auto waiting = awaited_keys_.extract(put.key))
    tell(waiting.mapped(), control::KeyValue{put.value});
}

void Supervisor::hear(int64_t rank, const control::GetKey& get) {
  const auto found = keys_.find(get.key);
  if (found != keys_.end()) return tell(rank, control::KeyValue{found->second});
  awaited_keys_.emplace(get.key, rank);
}

void Supervisor::hear(int64_t rank, const control::Ready& memory) {
  history_->add(rank, memory);
  const auto mebibytes = [](int64_t bytes) { return ceil_div(bytes, 1 << 20); };
  observer_.log().log(rank == 0 ? spdlog::level::info : spdlog::level::debug,
                      "Memory: rank {} has {} MiB of weights, {} of gradients, {} of optimizer state, {} of "
                      "slots and {} of activations",
                      rank, mebibytes(memory.weights), mebibytes(memory.gradients),
                      mebibytes(memory.optimizer), mebibytes(memory.slots), mebibytes(memory.activations));
  ++ready_;
  // Rank 0 reports the rounds, and may do so before another rank's readiness arrives.
  if (rank == 0) observer_.on_start(job_->timetable());
}

void Supervisor::hear(int64_t /*rank*/, const control::StepDone& step) {
  observer_.on_step(step);
  if (const std::optional<LoggedStep> entry = history_->add(step)) observer_.on_logged(*entry);
}

void Supervisor::hear(int64_t /*rank*/, const control::EvaluationDone& evaluation) {
  history_->add(evaluation);
  observer_.on_evaluation(evaluation);
}

void Supervisor::hear(int64_t rank, const control::Traced& traced) {
  if (job_->trace() != nullptr) job_->trace()->add(rank, traced.spans);
}

void Supervisor::hear(int64_t /*rank*/, control::Finished /*finished*/) {
  if (!is_everyone(++finished_)) return;
  history_->write(job_->staging() / "trainer_state.json");
  job_->publish();
  for (int64_t rank = 0; rank < std::ssize(ranks_); ++rank) tell(rank, control::Dismiss{});
}

void Supervisor::hear(int64_t rank, const control::Failed& failed) {
  if (first_failure_) return;
  first_failure_ =
      failed.bad_input && !is_everyone(ready_)
          ? std::make_exception_ptr(InputError("{}", failed.message))
          : std::make_exception_ptr(RunError("rank {} failed {}: {}", rank, moment(), failed.message));
  self_.send(message::GraceOver{}, grace);
}

std::string Supervisor::moment() const {
  if (!is_everyone(ready_)) return "while the job was starting";
  if (history_->steps_done() == job_->timetable().steps()) return "after the last step";
  return fmt::format("in step {}", history_->steps_done() + 1);
}

}  // namespace troupe
