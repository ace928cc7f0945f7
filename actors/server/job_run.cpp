#include "actors/server/job_run.hpp"

#include <malloc.h>
#include <spdlog/logger.h>
#include <sys/resource.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "actors/service/checkpoint_shelf.hpp"
#include "actors/service/line_sink.hpp"
#include "actors/service/output_folder.hpp"
#include "actors/service/run_job.hpp"
#include "core/file.hpp"
#include "io/checksum.hpp"

namespace troupe::server {
namespace {

namespace fs = std::filesystem;

constexpr const char* origin = "the service";

// A job with quick steps costs the store one write in this time.
constexpr std::chrono::milliseconds news_delay{20};
constexpr size_t most_untaken_events = 10'000;

JobEvent event_of(spdlog::level::level_enum level, std::string_view text) {
  const spdlog::string_view_t name = spdlog::level::to_string_view(level);
  return JobEvent::of(
      "log", 0, {{"level", std::string(name.data(), name.size())}, {"text", abridged(std::string(text))}});
}

// The file has the run's times, so no other run writes the same.
std::string fingerprint_in(const fs::path& folder) {
  const std::string text = read_file(folder / "trainer_state.json");
  return checksum_text(checksum_of(std::as_bytes(std::span(text))));
}

// Linux keeps a nice value for each thread, and the supervisor's threads and the ranks inherit it.
void yield_to_requests() {
  constexpr int niceness = 10;
  ::setpriority(PRIO_PROCESS, ::gettid(), ::getpriority(PRIO_PROCESS, ::gettid()) + niceness);
}

double tokens_per_second(const control::StepDone& step) {
  return static_cast<double>(step.tokens) / step.seconds;
}

}  // namespace

JobRun::JobRun(JobRecord job, GivenSettings settings, std::vector<int64_t> slots, const JobHost& host,
               const SchedulerAddress& scheduler)
    : job_(std::move(job)),
      slots_(std::move(slots)),
      host_(host),
      scheduler_(scheduler),
      request_{.settings = std::move(settings),
               .environment = host.slots.environment_for(slots_, host.environment),
               .worker_program = host.worker_program,
               .stop = stop_.get_token(),
               .held_by_ranks = {host.ranks_lock}},
      log_(std::make_shared<spdlog::logger>(
          "job", std::make_shared<LineSink>([this](auto level, std::string_view text) {
            report([&] { add(event_of(level, text)); });
          }))),
      progress_(job_.progress),
      thread_([this] {
        RunOutcome outcome = run();
        // Tokenising may have taken gigabytes, which the allocator would keep.
        ::malloc_trim(0);
        scheduler_.send(message::RunEnded{job_.id, std::move(outcome)});
      }) {}

JobRun::~JobRun() {
  stop(false);
  thread_.join();
}

void JobRun::stop(bool saving) {
  if (stop_.stop_requested()) return;
  // The supervisor reads this only once it has heard of the stop.
  request_.saves_when_stopped = saving;
  stop_.request_stop();
}

RunOutcome JobRun::run() {
  using Kind = RunOutcome::Kind;
  yield_to_requests();
  try {
    // Links may have changed since the submission, and so may the allowed folders.
    if (job_.owner) host_.confinement.check(parse_settings(request_.settings));
    if (has_published()) return {};
    settle_request();
    const JobResult result = run_job(request_, *this);
    log_->info("Trained on {} tokens in {:.1f} s. The model is in {}", result.tokens, result.seconds,
               job_.output_dir);
    return {};
  } catch (const JobStopped&) {
    return {Kind::stopped};
  } catch (const InputError& error) {
    return {Kind::refused, error.what()};
  } catch (const std::exception& error) {
    return {Kind::failed, error.what()};
  }
}

// A service may have been killed after the job's model was in place.
bool JobRun::has_published() const {
  const fs::path output = job_.output_dir;
  if (job_.legacy.fingerprint.empty() || !fs::exists(output / "trainer_state.json")) return false;
  return fingerprint_in(output) == job_.legacy.fingerprint && !OutputFolder::is_half_published(output);
}

// Until a job has claimed its folder, only its own settings say what may become of the things in there.
void JobRun::settle_request() {
  GivenSettings& given = request_.settings;
  const Settings settings = parse_settings(given);
  log_->set_level(spdlog::level::from_str(settings.log_level));
  given.emplace("cpu_threads", GivenValue{std::to_string(host_.slots.threads_each()), origin});
  // It has served as the job's name, so it must not be reported as having no effect.
  if (settings.report_to.empty()) given.erase("run_name");
  if (!job_.legacy.claimed) return;
  const CheckpointShelf::Stock stock = CheckpointShelf::stock_in(job_.output_dir);
  if (stock == CheckpointShelf::Stock::resumable) given["resume_from_checkpoint"] = {"latest", origin};
  if (stock == CheckpointShelf::Stock::only_models && settings.resume_from_checkpoint == "latest")
    given.erase("resume_from_checkpoint");
  if (stock != CheckpointShelf::Stock::none || !job_.legacy.fingerprint.empty())
    given["overwrite_output_dir"] = {"true", origin};
}

void JobRun::bequeath() {
  auto done = std::make_shared<std::promise<void>>();
  const std::future<void> written = done->get_future();
  scheduler_.send(message::Bequeath{job_.id, job_.legacy, std::move(done)});
  written.wait();
}

void JobRun::on_reaching(const fs::path& folder) {
  if (job_.owner) host_.confinement.check_readable("the best checkpoint", folder);
}

void JobRun::on_claimed() {
  job_.legacy.claimed = true;
  job_.legacy.false_starts = 0;
  bequeath();
}

void JobRun::on_publishing(const JobResult& result, const fs::path& staged) {
  job_.legacy.fingerprint = fingerprint_in(staged);
  job_.legacy.result = json_text({{"steps", result.steps},
                                  {"num_tokens", result.tokens},
                                  {"train_runtime", result.seconds},
                                  {"train_loss", result.train_loss},
                                  {"eval_loss", result.eval_loss ? Json(*result.eval_loss) : Json()}});
  bequeath();
}

void JobRun::report(const std::function<void()>& change) {
  const std::lock_guard lock(news_mutex_);
  change();
  if (!std::exchange(news_announced_, true)) scheduler_.send(message::News{job_.id}, news_delay);
}

void JobRun::add(JobEvent event) {
  if (events_.size() < most_untaken_events) events_.push_back(std::move(event));
}

Progress JobRun::take_news(std::vector<JobEvent>& events) {
  const std::lock_guard lock(news_mutex_);
  news_announced_ = false;
  for (JobEvent& event : std::exchange(events_, {})) events.push_back(std::move(event));
  return progress_;
}

void JobRun::on_transfer(const std::string& what, int64_t bytes_done, int64_t bytes_total) {
  if (bytes_done == bytes_total) log_->debug("{}: {} bytes", what, bytes_total);
}

void JobRun::on_ranks(const std::vector<RankStatus>& ranks) {
  report([&] { progress_.ranks = ranks; });
}

void JobRun::on_start(const Timetable& timetable, int64_t steps_done) {
  report([&] {
    progress_.steps = timetable.steps();
    progress_.step = steps_done;
    add({.kind = JobEvent::rewind, .step = steps_done});
  });
}

void JobRun::on_step(const control::StepDone& step) {
  report([&] {
    progress_.step = step.step;
    progress_.loss = step.loss;
    progress_.grad_norm = step.skipped ? std::nullopt : std::optional(step.grad_norm);
    progress_.learning_rate = step.learning_rate;
    progress_.tokens_per_second = tokens_per_second(step);
  });
}

void JobRun::on_logged(const LoggedStep& entry) {
  const Json fields{{"step", entry.last.step},
                    {"loss", entry.loss},
                    {"grad_norm", entry.last.skipped ? Json() : Json(entry.last.grad_norm)},
                    {"learning_rate", entry.last.learning_rate},
                    {"tokens_per_second", entry.tokens_per_second}};
  report([&] { add(JobEvent::of("step", entry.last.step, fields)); });
}

void JobRun::on_evaluation(const control::EvaluationDone& evaluation) {
  Json fields{{"step", evaluation.step}, {"eval_loss", evaluation.loss}};
  if (evaluation.accuracy) fields["eval_accuracy"] = *evaluation.accuracy;
  if (evaluation.f1) fields["eval_f1"] = *evaluation.f1;
  report([&] {
    progress_.eval_loss = evaluation.loss;
    add(JobEvent::of("evaluation", evaluation.step, fields));
  });
}

}  // namespace troupe::server
