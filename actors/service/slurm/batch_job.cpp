#include "actors/service/slurm/batch_job.hpp"

#include <spdlog/logger.h>

#include <nlohmann/json.hpp>

#include "actors/actor_system.hpp"
#include "actors/service/runs/job_run.hpp"
#include "actors/service/slurm/run_folder.hpp"
#include "actors/service/slurm/slurm_call.hpp"
#include "actors/supervisor/run_job.hpp"
#include "job/line_sink.hpp"
#include "job/side_process.hpp"

namespace troupe::service::slurm {
namespace {

constexpr std::chrono::milliseconds look_time{250};
constexpr std::chrono::seconds beat_time{1};
constexpr std::chrono::seconds time_to_hear_machines{5};
constexpr std::chrono::seconds time_for_machines_to_end{30};
constexpr size_t most_unwritten_events = 10'000;

std::string variable(const Environment& environment, const char* name) {
  const std::optional<std::string> text = environment.get(name);
  if (!text) throw InputError("{} is not set; only `troupe serve --executor slurm` runs this command", name);
  return *text;
}

int64_t count_in(const Environment& environment, const char* name) {
  const std::optional<int64_t> count = read_whole_number(variable(environment, name));
  if (!count) throw InputError("{} is not a whole number", name);
  return *count;
}

int64_t turn_in(const Environment& environment) {
  return environment.get("SLURM_RESTART_COUNT") ? count_in(environment, "SLURM_RESTART_COUNT") : 0;
}

JobFile job_in(const RunFolder& folder) {
  std::optional<JobFile> job = folder.job();
  if (!job) throw InputError("{} holds no job", folder.path().string());
  return std::move(*job);
}

std::string end_mark(int64_t turn, int64_t machine) { return fmt::format("ended-{}-{}", turn, machine); }

RunPlace place_of(const JobFile& job, const Launch& launch, const Environment& environment) {
  const Shape& shape = job.shape;
  RunPlace place{.request = {.settings = job.settings,
                             .environment = environment,
                             .worker_program = this_program(),
                             .launch = launch}};
  place.request.settings.emplace("cpu_threads", GivenValue{std::to_string(shape.threads), service_origin});
  if (job.access) {
    place.access = ClientAccess::from(*job.access);
    // The node may have added to the environment that the job was submitted with.
    place.request.environment = place.access->environment_for(environment);
  }
  if (shape.is_elastic)
    place.request.room = std::min(shape.ranks_per_node, shape.ranks - launch.machine * shape.ranks_per_node);
  return place;
}

// A fault of the shared file system may pass, and the service notices if it does not.
void try_files(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& failure) {
    fmt::print(stderr, "{}\n", failure.what());
  }
}

class BatchJob {
 public:
  BatchJob(RunFolder folder, const Environment& environment, std::stop_token notice)
      : folder_(std::move(folder)),
        environment_(environment),
        notice_(std::move(notice)),
        job_(job_in(folder_)),
        turn_(turn_in(environment)),
        status_(folder_.status().value_or(
            Status{.progress = job_.record.progress, .resume_state = job_.record.resume_state})) {}

  ~BatchJob() { actors_.stop(); }

  void run() {
    if (status_.outcome && status_.outcome->kind != RunOutcome::Kind::interrupted) return;
    folder_.write_number("turn", turn_);
    status_.outcome.reset();
    status_.progress.ranks.clear();
    const std::string text = fmt::format("Slurm job {} runs on {}", variable(environment_, "SLURM_JOB_ID"),
                                         variable(environment_, "SLURM_JOB_NODELIST"));
    events_.push_back(JobEvent::of("log", 0, {{"level", "info"}, {"text", abridged(text)}}));
    write_status();
    RunOutcome outcome = supervise();
    if (srun_) outcome = dismiss_machines(std::move(outcome));
    status_.outcome = std::move(outcome);
    for (bool is_written = false; !is_written && !is_replaced_;) {
      try_files([&] {
        write_status();
        is_written = true;
      });
      if (!is_written) look();
    }
  }

 private:
  // Slurm's address for a node may be on a faster network than its host name is.
  Launch find_machines() {
    const int64_t machines = std::min(count_in(environment_, "SLURM_JOB_NUM_NODES"), job_.shape.nodes);
    if (machines == 1) return {.main_address = "127.0.0.1"};
    const Call sinfo({"sinfo", "--all", "--Node", "--noheader", address_format,
                      "--nodes=" + variable(environment_, "SLURM_JOB_NODELIST")},
                     environment_);
    std::optional<Answer> answer;
    while (!(answer = sinfo.answer())) look();
    if (!answer->succeeded) throw RunError("sinfo failed: {}", answer->last_words());
    const NodeAddress own = read_address(answer->printed, variable(environment_, "SLURMD_NODENAME"));
    return own.nodes >= machines ? Launch{0, machines, machines, "127.0.0.1"}
                                 : Launch{0, machines, own.nodes, own.address};
  }

  // On the run's thread. Machines end when machine 0 says so, and not because another has.
  void start_machines(const GivenSettings& settings) {
    folder_.write(MachinesFile{settings, launch_});
    const std::optional<std::filesystem::path> srun = find_program("srun", environment_);
    if (!srun) throw RunError("there is no srun on the nodes' PATH");
    const int64_t others = launch_.machines - 1;
    srun_.emplace(
        std::vector<std::string>{srun->string(), "--no-kill", "--kill-on-bad-exit=0", "--wait=0",
                                 "--mpi=none", "--export=ALL", "--label", fmt::format("--nodes={}", others),
                                 fmt::format("--ntasks={}", others),
                                 "--cpus-per-task=" + variable(environment_, "SLURM_CPUS_PER_TASK"),
                                 "--exclude=" + variable(environment_, "SLURMD_NODENAME"),
                                 this_program().string(), "slurm-job", folder_.path().string(), "--other"},
        environment_, std::vector<int>{}, [this](bool, const std::string&) { srun_has_ended_ = true; });
  }

  RunListener listener() {
    const auto ignore = [](const auto&, std::chrono::milliseconds) {};
    return RunListener(
        ignore,
        [this](message::RecordResumeState request, std::chrono::milliseconds) {
          const std::lock_guard lock(mutex_);
          to_record_ = std::move(request);
        },
        ignore, ignore,
        [this](message::RunEnded ended, std::chrono::milliseconds) {
          const std::lock_guard lock(mutex_);
          ended_ = std::move(ended.outcome);
        });
  }

  RunOutcome supervise() {
    try {
      launch_ = find_machines();
    } catch (const std::runtime_error& failure) {
      return {RunOutcome::Kind::interrupted, failure.what()};
    }
    JobRecord record = job_.record;
    record.progress = status_.progress;
    record.resume_state = status_.resume_state;
    record.stop_step = folder_.orders().finish_step;
    RunPlace place = place_of(job_, launch_, environment_);
    if (launch_.machines > 1)
      place.on_settled = [this](const GivenSettings& settings) { start_machines(settings); };
    run_.emplace(std::move(record), std::move(place), listener(), actors_);

    Clock::time_point srun_seen = Clock::now();
    bool has_had_ranks = false;
    bool is_alone = false;
    std::optional<RunOutcome> outcome;
    while (!outcome) {
      look();
      has_had_ranks = has_had_ranks || !status_.progress.ranks.empty();
      if (has_had_ranks || !srun_has_ended_) srun_seen = Clock::now();
      // The supervisor would wait for the missing machines until ddp_timeout.
      if (Clock::now() - srun_seen > time_to_hear_machines && !std::exchange(is_alone, true))
        run_->stop(false);
      const std::lock_guard lock(mutex_);
      outcome = ended_;
    }
    const bool was_stopped = outcome->kind == RunOutcome::Kind::stopped;
    if (was_stopped && orders_.stop) return orders_.outcome();
    if (was_stopped && is_alone)
      return {RunOutcome::Kind::interrupted, "its other nodes did not start: " + folder_.last_words()};
    // Slurm may have signalled the other machines alone, or ended them while they saved.
    if (was_stopped || (outcome->kind == RunOutcome::Kind::failed && is_stopping_))
      outcome->kind = RunOutcome::Kind::interrupted;
    return *outcome;
  }

  // A failure is the cluster's if a machine has not lived to see it. srun's status does not tell.
  RunOutcome dismiss_machines(RunOutcome outcome) {
    const bool has_failed =
        outcome.kind == RunOutcome::Kind::failed || outcome.kind == RunOutcome::Kind::refused;
    try_files([&] { folder_.write_number("dismissed", turn_); });
    const Clock::time_point deadline =
        Clock::now() + (has_failed ? time_for_machines_to_end : time_to_hear_machines);
    while (!srun_has_ended_ && Clock::now() < deadline) look();
    try_files([&] {
      for (int64_t machine = 1; has_failed && machine < launch_.machines; ++machine) {
        if (!folder_.number(end_mark(turn_, machine))) outcome.kind = RunOutcome::Kind::interrupted;
      }
    });
    return outcome;
  }

  // One round of waiting, obeying and reporting.
  void look() {
    std::this_thread::sleep_for(look_time);
    try_files([this] {
      // Slurm or the service has given this node up, and the job may be running elsewhere.
      is_replaced_ = is_replaced_ || folder_.number("turn") != turn_;
      orders_ = folder_.orders();
    });
    if (run_) obey();
    std::unique_lock lock(mutex_);
    const std::optional<message::RecordResumeState> request = std::exchange(to_record_, std::nullopt);
    lock.unlock();
    if (request) status_.resume_state = request->resume_state;
    try_files([&] {
      take_events();
      if (request || !events_.empty() || Clock::now() - written_at_ >= beat_time) write_status();
    });
    if (request) request->done->set_value();
  }

  void obey() {
    if (orders_.finish_step && !std::exchange(is_finishing_, true)) run_->finish(*orders_.finish_step);
    if ((is_replaced_ || !orders_.saving) && !std::exchange(is_cancelling_, true)) run_->stop(false);
    if ((orders_.stop || notice_.stop_requested()) && !std::exchange(is_stopping_, true)) run_->stop(true);
  }

  void take_events() {
    if (run_) status_.progress = run_->take_events(events_);
    if (events_.size() > most_unwritten_events) events_.resize(most_unwritten_events);
  }

  void write_status() {
    if (is_replaced_) return;
    take_events();
    status_.event_bytes = folder_.write_events(status_.event_bytes, events_);
    events_.clear();
    ++status_.beat;
    folder_.write(status_);
    written_at_ = Clock::now();
  }

  const RunFolder folder_;
  const Environment& environment_;
  const std::stop_token notice_;
  const JobFile job_;
  const int64_t turn_;
  Status status_;
  std::vector<JobEvent> events_;
  Clock::time_point written_at_;
  Orders orders_;
  Launch launch_;
  bool is_replaced_ = false;
  bool is_finishing_ = false;
  bool is_stopping_ = false;
  bool is_cancelling_ = false;

  // From the run's thread.
  std::mutex mutex_;
  std::optional<message::RecordResumeState> to_record_;
  std::optional<RunOutcome> ended_;
  std::atomic<bool> srun_has_ended_ = false;
  std::optional<ChildProcess> srun_;  // This thread leaves it alone until the run has ended.

  ActorSystem actors_;
  std::optional<JobRun> run_;
};

// Machine 0 reports on the job.
class OtherMachine final : public JobObserver {
 public:
  explicit OtherMachine(const std::optional<ClientAccess>& access) : access_(access) {
    log_.set_level(spdlog::level::warn);
  }

  spdlog::logger& log() override { return log_; }
  bool has_console() const override { return false; }
  void on_reaching(const std::filesystem::path& folder) override {
    if (access_) access_->check_reached(folder);
  }

 private:
  const std::optional<ClientAccess>& access_;
  spdlog::logger log_{"machine", std::make_shared<LineSink>(
                                     [](auto, std::string_view text) { fmt::print(stderr, "{}\n", text); })};
};

}  // namespace

void run_batch_job(const std::filesystem::path& folder, const Environment& environment,
                   const std::stop_token& notice) {
  const int64_t id = count_in(environment, "SLURM_JOB_ID");
  if (RunFolder(folder).claim(id) == id) BatchJob(RunFolder(folder), environment, notice).run();
}

void run_other_machine(const std::filesystem::path& path, const Environment& environment,
                       const std::stop_token& notice) {
  const RunFolder folder(path);
  const int64_t turn = turn_in(environment);
  MachinesFile machines = folder.machines();
  machines.launch.machine = count_in(environment, "SLURM_PROCID") + 1;
  RunPlace place = place_of(job_in(folder), machines.launch, environment);
  JobRequest& request = place.request;
  request.settings = std::move(machines.settings);

  std::stop_source stop;
  request.stop = stop.get_token();
  request.saves_when_stopped = true;
  const std::stop_callback on_notice(notice, [&] { stop.request_stop(); });
  // Machine 0 may refuse the job before this one can reach it.
  const std::jthread watcher([&](const std::stop_token& done) {
    for (; !done.stop_requested(); std::this_thread::sleep_for(beat_time)) {
      try_files([&] {
        if (folder.number("dismissed") == turn) stop.request_stop();
      });
    }
  });
  try {
    if (place.access) place.access->check(parse_settings(request.settings));
    OtherMachine observer(place.access);
    run_job(request, observer);
  } catch (const std::exception& failure) {
    fmt::print(stderr, "{}\n", failure.what());
  }
  folder.write_number(end_mark(turn, machines.launch.machine), 1);
}

}  // namespace troupe::service::slurm
