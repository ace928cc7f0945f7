#include "actors/service/runs/job_run.hpp"

#include <malloc.h>
#include <spdlog/logger.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "actors/actor_system.hpp"
#include "actors/service/requests/ranking.hpp"
#include "actors/supervisor/supervisor.hpp"
#include "config/objectives.hpp"
#include "job/line_sink.hpp"
#include "job/output/checkpoint_store.hpp"
#include "job/output/output_folder.hpp"
#include "job/output/resumption.hpp"

namespace troupe::service {
namespace {

namespace fs = std::filesystem;

// A job with quick steps costs the store one write in this time.
constexpr std::chrono::milliseconds events_delay{20};
constexpr size_t most_untaken_events = 10'000;

JobEvent event_of(spdlog::level::level_enum level, std::string_view text) {
  const spdlog::string_view_t name = spdlog::level::to_string_view(level);
  return JobEvent::of(
      "log", 0, {{"level", std::string(name.data(), name.size())}, {"text", abridged(std::string(text))}});
}

// Linux keeps a nice value for each thread, and the supervisor's threads and the ranks inherit it.
void yield_to_requests() {
  constexpr int niceness = 10;
  ::setpriority(PRIO_PROCESS, 0, ::getpriority(PRIO_PROCESS, 0) + niceness);
}

RunOutcome run_outcome_of(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
    return {};
  } catch (const JobStopped&) {
    return {RunOutcome::Kind::stopped};
  } catch (const TooFewRanks& shortage) {
    return {RunOutcome::Kind::short_of_ranks, shortage.what(), shortage.needed};
  } catch (const InputError& refusal) {
    return {RunOutcome::Kind::refused, refusal.what()};
  } catch (const std::exception& failure) {
    return {RunOutcome::Kind::failed, failure.what()};
  }
}

double tokens_per_second(const control::StepDone& step) {
  return static_cast<double>(step.tokens) / step.seconds;
}

// A log entry has the objective's metrics beside its other fields, and an event has them in a map.
void gather_metrics(Json& entry, bool is_step) {
  const auto stays = [&](const std::string& key) {
    if (!is_step) return key == "step" || key == "eval_loss" || find_metric(key) != nullptr;
    return key == "step" || key == "loss" || key == "grad_norm" || key == "learning_rate" ||
           key == "tokens_per_second" || key == "aux_loss" || key.starts_with("expert_load");
  };
  NamedMetrics metrics;
  for (const auto& field : entry.items()) {
    if (!stays(field.key()))
      metrics[field.key()] = field.value().is_number() ? field.value().get<double>() : NAN;
  }
  for (const auto& metric : metrics) entry.erase(metric.first);
  if (!metrics.empty()) entry[is_step ? "metrics" : "eval_metrics"] = metrics_json(metrics);
}

Json result_json(const JobResult& result, const Settings& settings) {
  const auto or_nil = [](const std::optional<double>& value) { return value ? Json(*value) : Json(); };
  Json json{{"steps", result.steps},
            {"num_tokens", result.tokens},
            {"train_runtime", result.seconds},
            {"train_loss", result.train_loss},
            {"model_step", settings.load_best_model_at_end && result.best ? result.best->step : result.steps},
            {"eval_loss", or_nil(result.eval_loss)},
            {"f1_class", result.f1_class() ? Json(*result.f1_class()) : Json()},
            {"dtype", name_of(result.dtype)},
            {"slow_calls", result.slow_calls}};
  for (const MetricField& metric : metric_fields) json[metric.key] = or_nil(result.metrics.*metric.field);
  json["eval_metrics"] = metrics_json(others_by_key(result.metrics));
  return json;
}

}  // namespace

RunPlace place_for(const JobRecord& job, GivenSettings settings, const JobHost& host) {
  RunPlace place{.request = {.settings = std::move(settings),
                             .environment = host.environment,
                             .worker_program = host.worker_program}};
  if (job.owner) {
    place.access = host.confinement.access_of(*job.owner);
    place.request.environment = place.access->environment_for(host.environment);
  }
  return place;
}

JobRun::JobRun(JobRecord job, RunPlace place, RunListener listener, ActorSystem& actors)
    : job_(std::move(job)),
      place_(std::move(place)),
      listener_(std::move(listener)),
      request_(place_.request),
      log_(std::make_shared<spdlog::logger>(
          "job", std::make_shared<LineSink>([this](auto level, std::string_view text) {
            report([&] { add(event_of(level, text)); });
          }))),
      progress_(job_.progress) {
  request_.stop = stop_.get_token();
  request_.cancel = cancel_.get_token();
  request_.saves_when_stopped = true;
  request_.reads_in_child = true;
  actors.spawn(
      self_, *this, Blocking::yes, [this](const std::exception_ptr& error) { end(error); },
      [this] {
        listener_.send(message::RunEnded{job_.id, outcome_.value_or(RunOutcome{RunOutcome::Kind::stopped})});
      });
  self_.send(troupe::message::Start{});
  on_system_stop_.emplace(actors.stopping(), [this] { stop(false); });
}

JobRun::~JobRun() = default;

void JobRun::stop(bool saving) {
  if (!saving) cancel_.request_stop();
  stop_.request_stop();
  self_.send(troupe::message::Stop{});
}

void JobRun::resize(int64_t number, const std::vector<int64_t>& slots) {
  self_.send(troupe::message::Resize{number, std::ssize(slots), place_.environment_for(slots)});
}

template <class Message>
void JobRun::on(const Message& received) {
  if constexpr (std::is_same_v<Message, troupe::message::Start>) start();
  if (supervisor_) supervisor_->on(received);
  if (!supervisor_ || result_) end(nullptr);
}

// It leaves no supervisor if there is nothing left to do.
void JobRun::start() {
  yield_to_requests();
  // Links may have changed since the submission, and so may the allowed folders.
  if (place_.access) place_.access->check(parse_settings(request_.settings));
  if (has_published()) return;
  check_disk();
  settle_request();
  if (place_.on_settled) place_.on_settled(request_.settings);
  JobObserver& observer = *this;
  supervisor_ = std::make_unique<Supervisor>(request_, observer, self_,
                                             [this](JobResult result) { result_ = std::move(result); });
  if (job_.stop_step) supervisor_->on(troupe::message::Finish{*job_.stop_step});
}

void JobRun::end(const std::exception_ptr& error) {
  if (supervisor_) supervisor_->conclude(error);
  supervisor_.reset();
  // Planning may have taken much memory, which the allocator would keep.
  ::malloc_trim(0);
  if (result_ && !error)
    log_->info("Trained on {} tokens in {:.1f} s. The model is in {}", result_->tokens, result_->seconds,
               job_.output_dir);
  outcome_ = run_outcome_of(error);
  if (disk_excess_ && outcome_->kind == RunOutcome::Kind::stopped)
    outcome_ = RunOutcome{RunOutcome::Kind::refused, *disk_excess_};
}

void JobRun::check_disk() {
  if (const std::optional<std::string> excess = place_.access ? place_.access->disk_excess() : std::nullopt)
    throw InputError("{}", *excess);
}

// A service may have been killed while or after it put the job's model in place.
bool JobRun::has_published() const {
  if (job_.resume_state.fingerprint.empty()) return false;
  const OutputFolder finishing_any_move(job_.output_dir, true);
  return OutputFolder::mark_of_model(job_.output_dir) == job_.resume_state.fingerprint;
}

// Until a job has claimed its folder, only its own settings say what may become of the things in there.
void JobRun::settle_request() {
  GivenSettings& given = request_.settings;
  const Settings settings = parse_settings(given);
  log_->set_level(spdlog::level::from_str(settings.log_level));
  // Launchers' files often have these, so they are no reason to refuse a TCP client's job.
  if (place_.access) {
    for (const char* name : {"main_process_ip", "main_process_port"}) given.erase(name);
  }
  // It has served as the job's name, so it must not be reported as having no effect.
  if (settings.report_to.empty()) given.erase("run_name");
  if (!job_.resume_state.claimed) return;
  request_.lineage = job_.resume_state.lineage;
  if (request_.lineage.empty()) request_.lineage = {Manifest::format_1_run};
  const std::string model = OutputFolder::mark_of_model(job_.output_dir);
  if (job_.resume_state.found_model && !model.empty() && model != job_.resume_state.found_model) {
    throw InputError(
        "output_dir {} now holds the model of another run, which used it while this job was not running",
        job_.output_dir);
  }
  const CheckpointStore::Stock stock = CheckpointStore::stock_in(job_.output_dir);
  if (stock == CheckpointStore::Stock::resumable)
    given["resume_from_checkpoint"] = {"latest", service_origin};
  if (stock == CheckpointStore::Stock::only_models && settings.resume_from_checkpoint == "latest")
    given.erase("resume_from_checkpoint");
  if (stock != CheckpointStore::Stock::none || !job_.resume_state.fingerprint.empty())
    given["overwrite_output_dir"] = {"true", service_origin};
}

void JobRun::record_resume_state() {
  auto done = std::make_shared<std::promise<void>>();
  const std::future<void> written = done->get_future();
  listener_.send(message::RecordResumeState{job_.id, job_.resume_state, std::move(done)});
  written.wait();
}

void JobRun::on_reaching(const fs::path& folder) {
  if (place_.access) place_.access->check_reached(folder);
}

void JobRun::on_claimed(const std::vector<std::string>& lineage) {
  const PreparedJob& job = supervisor_->job();
  const Criterion criterion = criterion_of(job.setup().settings, held_out_fingerprint(job.description()));
  report([&] {
    if (std::exchange(progress_.criterion, criterion).held_out != criterion.held_out) progress_.scores = {};
  });
  job_.resume_state.lineage = lineage;
  job_.resume_state.found_model = OutputFolder::mark_of_model(job_.output_dir);
  job_.resume_state.claimed = true;
  job_.resume_state.false_starts = 0;
  record_resume_state();
}

// A checkpoint may have reached the disk while its last events were still on their way to the store.
void JobRun::on_resuming(const std::vector<std::string>& entries, int64_t step) {
  const int64_t known = std::exchange(job_.progress.step, INT64_MAX);
  if (request_.lineage.empty() || known >= step) return;
  report([&] {
    add({.kind = JobEvent::rewind, .step = known - 1});
    std::pair<double, double> before;
    for (const std::string& text : entries) {
      Json entry = Json::parse(text);
      const bool is_step = entry.contains("loss");
      if (is_step) {
        const std::pair<double, double> sums{entry.at("num_tokens"), entry.at("elapsed_seconds")};
        entry["tokens_per_second"] = (sums.first - before.first) / (sums.second - before.second);
        before = sums;
      }
      for (const char* key : {"epoch", "num_tokens", "elapsed_seconds", "loss_scale", "eval_runtime"})
        entry.erase(key);
      gather_metrics(entry, is_step);
      if (entry.at("step") >= known)
        add(JobEvent::of(is_step ? "step" : "evaluation", entry.at("step"), entry));
    }
  });
}

void JobRun::on_publishing(const JobResult& result, const fs::path& staged) {
  job_.resume_state.fingerprint = OutputFolder::mark_of_model(staged);
  job_.resume_state.result = json_text(result_json(result, supervisor_->job().setup().settings));
  record_resume_state();
}

void JobRun::report(const std::function<void()>& change) {
  const std::lock_guard lock(events_mutex_);
  change();
  if (!std::exchange(events_announced_, true)) listener_.send(message::JobEvents{job_.id}, events_delay);
}

void JobRun::add(JobEvent event) {
  if (events_.size() < most_untaken_events) events_.push_back(std::move(event));
}

Progress JobRun::take_events(std::vector<JobEvent>& events) {
  const std::lock_guard lock(events_mutex_);
  events_announced_ = false;
  for (JobEvent& event : std::exchange(events_, {})) events.push_back(std::move(event));
  return progress_;
}

void JobRun::on_transfer(const std::string& what, int64_t bytes_done, int64_t bytes_total) {
  check_disk();
  if (bytes_done == bytes_total) log_->debug("{}: {} bytes", what, bytes_total);
}

void JobRun::on_ranks(const std::vector<RankStatus>& ranks) {
  report([&] { progress_.ranks = ranks; });
}

void JobRun::on_resized(int64_t number) { listener_.send(message::RunResized{job_.id, number}); }

void JobRun::on_gpu_left_out(const std::string& id, const std::string& reason) {
  listener_.send(message::GpuLeftOut{job_.id, id, reason});
}

void JobRun::on_start(const StepSchedule& schedule, int64_t steps_done) {
  report([&] {
    progress_.steps = schedule.steps();
    progress_.step = steps_done;
    add({.kind = JobEvent::rewind, .step = steps_done});
  });
}

void JobRun::on_step(const control::StepDone& step) {
  if (place_.access && !disk_excess_) {
    disk_excess_ = place_.access->disk_excess();
    if (disk_excess_) stop(true);
  }
  report([&] {
    progress_.step = step.step;
    progress_.loss = step.loss;
    progress_.grad_norm = step.skipped ? std::nullopt : std::optional(step.grad_norm);
    progress_.learning_rate = step.learning_rate;
    progress_.tokens_per_second = tokens_per_second(step);
  });
}

void JobRun::on_logged(const LoggedStep& entry) {
  Json fields{{"step", entry.last.step},
              {"loss", entry.loss},
              {"grad_norm", entry.last.skipped ? Json() : Json(entry.last.grad_norm)},
              {"learning_rate", entry.last.learning_rate},
              {"tokens_per_second", entry.tokens_per_second}};
  if (!entry.metrics.empty()) fields["metrics"] = metrics_json(entry.metrics);
  report([&] {
    // Only the steps that sample have rewards, so the latest of each metric is kept.
    Json latest = metrics_json(progress_.metrics);
    latest.update(metrics_json(entry.metrics));
    progress_.metrics = metrics_in({{"metrics", std::move(latest)}}, "metrics");
    add(JobEvent::of("step", entry.last.step, fields));
  });
}

void JobRun::on_evaluation(const control::EvaluationDone& evaluation) {
  Json fields{{"step", evaluation.step}, {"eval_loss", evaluation.loss}};
  for (const MetricField& metric : metric_fields) {
    if (const std::optional<double> value = evaluation.metrics.*metric.field) fields[metric.key] = *value;
  }
  if (!evaluation.metrics.others.empty())
    fields["eval_metrics"] = metrics_json(others_by_key(evaluation.metrics));
  report([&] {
    progress_.scores = {evaluation.step, evaluation.loss, evaluation.metrics};
    add(JobEvent::of("evaluation", evaluation.step, fields));
  });
}

}  // namespace troupe::service
