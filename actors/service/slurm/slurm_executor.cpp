#include "actors/service/slurm/slurm_executor.hpp"

#include <spdlog/logger.h>

#include <sstream>

#include "actors/service/runs/job_run.hpp"
#include "actors/service/slurm/followed_run.hpp"
#include "actors/service/store/job_store.hpp"
#include "job/side_process.hpp"

namespace troupe::service {
namespace slurm {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds round_time{200};
constexpr std::chrono::seconds poll_after_sbatch{2};
constexpr std::chrono::seconds time_to_leave{30};
constexpr double start_tolerance_seconds = 5;

// The scheduler's share in a run, which the follower may be using when the scheduler lets go.
class RunHandle final : public Run {
 public:
  explicit RunHandle(std::shared_ptr<Run> run) : run_(std::move(run)) {}

  void stop(bool saving) override { run_->stop(saving); }
  void finish(int64_t step) override { run_->finish(step); }
  void resize(int64_t number, const std::vector<int64_t>& slots) override { run_->resize(number, slots); }
  Progress take_events(std::vector<JobEvent>& events) override { return run_->take_events(events); }

 private:
  const std::shared_ptr<Run> run_;
};

// Its random name tells this service's Slurm jobs from any other's. The state folder remembers it.
fs::path service_folder(const SlurmOptions& options, const fs::path& state_dir, Database& database) {
  const fs::path root =
      fs::weakly_canonical(fs::absolute(options.dir.empty() ? state_dir / "slurm" : fs::path(options.dir)));
  if (root.string().find_first_of("%\\") != std::string::npos) {
    throw InputError("slurm_dir {} has a % or a \\, which sbatch would read as a pattern; choose another",
                     root.string());
  }
  const fs::path memory = state_dir / "slurm_folder";
  std::error_code error;
  fs::path folder = fs::read_symlink(memory, error);
  const bool is_new = folder.parent_path() != root;
  if (is_new && !folder.empty() && database.number("SELECT count(*) FROM jobs WHERE state = 'running'") > 0) {
    throw InputError("slurm_dir is {}, but running jobs report to {}; give that, or pause them first",
                     root.string(), folder.parent_path().string());
  }
  if (is_new) folder = root / ("troupe-" + random_token(4));
  try {
    fs::create_directories(folder);
    fs::permissions(folder, fs::perms::owner_all);
    if (!is_new) return folder;
    fs::remove(memory);
    fs::create_directory_symlink(folder, memory);
  } catch (const fs::filesystem_error& failure) {
    throw InputError("cannot use slurm_dir {}: {}", root.string(), failure.code().message());
  }
  File(state_dir, File::Mode::read).sync();
  return folder;
}

// A user's defaults for these commands could hide jobs, or make scancel ask questions.
Environment without_filters(const Environment& environment) {
  Environment plain;
  for (const std::string& entry : environment.entries()) {
    if (entry.starts_with("SQUEUE_") || entry.starts_with("SCANCEL_")) continue;
    plain.set(entry.substr(0, entry.find('=')), entry.substr(entry.find('=') + 1));
  }
  return plain;
}

}  // namespace
}  // namespace slurm

class SlurmExecutor::Follower {
 public:
  Follower(SlurmOptions options, const JobHost& host, const std::filesystem::path& state_dir,
           const std::filesystem::path& database, const SchedulerAddress& scheduler, spdlog::logger& log)
      : options_(std::move(options)),
        host_(host),
        scheduler_(scheduler),
        log_(log),
        environment_(slurm::without_filters(host.environment)),
        database_(database, Database::Mode::read),
        folder_(slurm::service_folder(options_, state_dir, database_)),
        prefix_(folder_.filename().string() + "-"),
        thread_([this](const std::stop_token& stop) { work(stop); }) {}

  std::unique_ptr<Run> add(const JobRecord& job, GivenSettings settings, int64_t ranks, bool is_new) {
    const int64_t threads = parse_settings(settings).cpu_threads.value_or(options_.cpus_per_rank);
    RunPlace place = place_for(job, std::move(settings), host_);
    // Without a given token, machine 0 leaves one in output_dir, which a TCP client can read.
    if (place.access) place.request.environment.set("TROUPE_TOKEN", random_token(32));
    const std::string name = fmt::format("{}-{}", job.id, job.runs);
    slurm::JobFile file{
        job, std::move(place.request.settings),
        place.access ? std::optional(place.access->stored()) : std::nullopt,
        slurm::shape_for(options_, ranks, job.min_slots ? std::optional(job.fewest_slots()) : std::nullopt,
                         threads, job.on_gpus)};
    const auto run =
        std::make_shared<slurm::FollowedRun>(options_, slurm::RunFolder(folder_ / name), std::move(file),
                                             is_new, slurm::FollowerListener(scheduler_));
    const std::lock_guard lock(mutex_);
    // A name on the hub is first tried as a path, and the run's folder is closed to a TCP client.
    arrivals_.push_back({name, run, std::move(place.request.environment),
                         place.access ? ClientAccess::neutral_folder : run->folder().path()});
    return std::make_unique<slurm::RunHandle>(run);
  }

 private:
  using Clock = slurm::Clock;
  using Phase = slurm::QueueEntry::Phase;

  struct Followed {
    std::string name;  // Of its folder, and after the prefix of its Slurm job.
    std::shared_ptr<slurm::FollowedRun> run;
    Environment environment;
    std::filesystem::path working_folder;
  };

  void work(const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(slurm::round_time)) {
      if (const std::lock_guard lock(mutex_); !arrivals_.empty()) {
        runs_.insert(runs_.end(), arrivals_.begin(), arrivals_.end());
        arrivals_.clear();
        has_folders_ = true;
      }
      for (const Followed& followed : runs_) {
        if (!attempt([&] { followed.run->follow(Clock::now()); })) followed.run->note_holdup(complaint_);
      }
      std::erase_if(runs_, [](const Followed& followed) { return followed.run->has_ended(); });
      attempt([this] { take_answer(); });
      if (!call_) attempt([this] { ask(); });
    }
  }

  // Whatever has failed is tried again later.
  bool attempt(const std::function<void()>& work) {
    try {
      work();
      return true;
    } catch (const std::exception& failure) {
      complaint_ = failure.what();
      if (Clock::now() >= next_complaint_) {
        log_.error("{}. Jobs on Slurm go on, and the service keeps trying", complaint_);
        next_complaint_ = Clock::now() + std::chrono::minutes(1);
      }
      return false;
    }
  }

  void call(std::vector<std::string> command, const Environment& environment,
            std::function<void(const slurm::Answer&)> hear) {
    call_.emplace(std::move(command), environment);
    hear_ = std::move(hear);
  }

  void take_answer() {
    const std::optional<slurm::Answer> answer = call_ ? call_->answer() : std::nullopt;
    if (!answer) return;
    call_.reset();
    std::exchange(hear_, nullptr)(*answer);
  }

  void ask() {
    if (!unwanted_.empty()) return cancel();
    if (has_folders_ && Clock::now() >= next_poll_) {
      return call({"squeue", "--me", "--all", "--states=all", "--noheader", slurm::queue_format},
                  environment_, [this](const slurm::Answer& answer) { hear_squeue(answer); });
    }
    for (const Followed& followed : runs_) {
      if (is_reachable_ && followed.run->needs_submitting()) return submit(followed);
      if (const std::optional<std::string> held = followed.run->take_question())
        return ask_for_node(followed, *held);
    }
  }

  // The next poll shows whether it has worked.
  void cancel() {
    std::vector<std::string> command{"scancel"};
    for (const int64_t id : std::exchange(unwanted_, {})) command.push_back(std::to_string(id));
    call(std::move(command), environment_, [](const slurm::Answer&) {});
  }

  std::vector<std::string> sbatch(const Followed& followed, const slurm::Shape& shape,
                                  const std::vector<std::string>& more) const {
    const slurm::RunFolder& folder = followed.run->folder();
    std::vector<std::string> command = slurm::sbatch_arguments(options_, shape);
    command.insert(command.begin(), "sbatch");
    command.insert(command.end(), more.begin(), more.end());
    command.insert(command.end(),
                   {"--job-name=" + prefix_ + followed.name, "--chdir=" + followed.working_folder.string(),
                    "--output=" + folder.output().string(), "--open-mode=append", folder.script().string(),
                    host_.worker_program.string(), "slurm-job", folder.path().string()});
    return command;
  }

  void submit(const Followed& followed) {
    call(sbatch(followed, followed.run->shape(), {}), followed.environment,
         [this, run = followed.run](const slurm::Answer& answer) {
           if (answer.succeeded) next_poll_ = std::min(next_poll_, Clock::now() + slurm::poll_after_sbatch);
           run->hear_sbatch(answer);
         });
  }

  // Only Slurm knows whether an idle node suits the job, and is not being kept for another.
  void ask_for_node(const Followed& followed, const std::string& held) {
    slurm::Shape one_node = followed.run->shape();
    one_node.nodes = one_node.fewest_nodes = 1;
    std::string excluded = "--exclude=" + held;
    for (const std::string& word : options_.arg) {
      if (word.starts_with("--exclude=")) excluded += "," + word.substr(word.find('=') + 1);
    }
    Environment environment = followed.environment;
    environment.set("SLURM_TIME_FORMAT", "%s");
    call(sbatch(followed, one_node, {"--test-only", excluded}), environment,
         [run = followed.run](const slurm::Answer& answer) {
           const std::optional<int64_t> start = slurm::read_start_time(answer.printed);
           if (start && static_cast<double>(*start) < seconds_since_1970() + slurm::start_tolerance_seconds)
             run->hear_of_free_node();
         });
  }

  void hear_squeue(const slurm::Answer& answer) {
    const Clock::time_point now = Clock::now();
    next_poll_ = now + std::chrono::milliseconds(static_cast<int64_t>(options_.poll_seconds * 1000));
    is_reachable_ = answer.succeeded;
    if (!answer.succeeded) {
      const std::string reason = "Slurm does not answer: " + answer.last_words();
      for (const Followed& followed : runs_) followed.run->note_holdup(reason);
      throw RunError("{}", reason);
    }
    std::map<std::string, std::vector<slurm::QueueEntry>> by_run;
    for (const slurm::QueueEntry& entry : slurm::read_queue(answer.printed, prefix_))
      by_run[entry.name.substr(prefix_.size())].push_back(entry);
    for (const Followed& followed : runs_) {
      attempt([&] {
        for (const int64_t id : followed.run->hear_squeue(by_run[followed.name], now)) unwanted_.insert(id);
      });
    }
    clear_away(by_run, now);
  }

  // Until the store has a run's end, a new service would look for the run.
  bool is_recorded_as_running(const std::string& name) {
    int64_t id = 0;
    std::istringstream(name) >> id;
    const std::optional<JobRecord> job = JobStore::find_in(database_, id);
    return job && job->state == JobState::running && name == fmt::format("{}-{}", id, job->runs);
  }

  // Of the runs that are over, it cancels the Slurm jobs, and then removes the folders.
  void clear_away(std::map<std::string, std::vector<slurm::QueueEntry>>& by_run, Clock::time_point now) {
    has_folders_ = !runs_.empty();
    for (const auto& folder : std::filesystem::directory_iterator(folder_)) {
      by_run.try_emplace(folder.path().filename());
      has_folders_ = true;
    }
    for (const Followed& followed : runs_) by_run.erase(followed.name);
    std::map<std::string, Clock::time_point> lingering;
    for (const auto& [name, entries] : by_run) {
      if (name.empty() || name.find_first_not_of("0123456789-") != std::string::npos) continue;
      if (is_recorded_as_running(name)) continue;
      for (const slurm::QueueEntry& entry : entries) {
        if (entry.phase() == Phase::ended) continue;
        has_folders_ = true;
        const Clock::time_point since = lingering[name] = lingering_.try_emplace(name, now).first->second;
        if (entry.phase() == Phase::waiting ||
            (entry.phase() == Phase::running && now - since > slurm::time_to_leave))
          unwanted_.insert(entry.id);
      }
      if (!lingering.contains(name)) std::filesystem::remove_all(folder_ / name);
    }
    lingering_ = std::move(lingering);
  }

  const SlurmOptions options_;
  const JobHost& host_;
  const SchedulerAddress& scheduler_;
  spdlog::logger& log_;
  const Environment environment_;
  Database database_;
  const std::filesystem::path folder_;
  const std::string prefix_;

  std::mutex mutex_;
  std::vector<Followed> arrivals_;  // The mutex guards these, and all below are the thread's.

  std::vector<Followed> runs_;
  std::set<int64_t> unwanted_;
  std::map<std::string, Clock::time_point>
      lingering_;  // Since when Slurm has had a job of a run that is over.
  std::optional<slurm::Call> call_;
  std::function<void(const slurm::Answer&)> hear_;
  Clock::time_point next_poll_;
  Clock::time_point next_complaint_;
  std::string complaint_;
  bool has_folders_ = true;  // Without any, there is nothing to ask Slurm.
  bool is_reachable_ = true;
  std::jthread thread_;
};

SlurmExecutor::SlurmExecutor(const SlurmOptions& options, const JobHost& host,
                             const std::filesystem::path& state_dir, const std::filesystem::path& database,
                             const SchedulerAddress& scheduler, spdlog::logger& log) {
  slurm::check_options(options);
  for (const char* program : {"sbatch", "squeue", "scancel"}) {
    if (!find_program(program, host.environment))
      throw InputError("executor is slurm, but there is no {} on PATH; serve on a login node", program);
  }
  follower_ = std::make_unique<Follower>(options, host, state_dir, database, scheduler, log);
}

SlurmExecutor::~SlurmExecutor() = default;

std::unique_ptr<Run> SlurmExecutor::start(const JobRecord& job, GivenSettings settings,
                                          const std::vector<int64_t>& slots) {
  return follower_->add(job, std::move(settings), std::ssize(slots), true);
}

std::unique_ptr<Run> SlurmExecutor::take_over(const JobRecord& job, const GivenSettings& settings,
                                              const std::vector<int64_t>& slots) {
  return follower_->add(job, settings, std::ssize(slots), false);
}

}  // namespace troupe::service
