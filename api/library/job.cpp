#include <spdlog/logger.h>

#include <csignal>
#include <future>
#include <thread>
#include <troupe/job.hpp>

#include "actors/supervisor/run_job.hpp"
#include "api/library/app_request.hpp"
#include "core/error.hpp"
#include "job/job_observer.hpp"
#include "job/line_sink.hpp"
#include "job/row_feed.hpp"

namespace troupe {
namespace {

// Tells an app of its job, through the callbacks that it gave.
class AppObserver final : public JobObserver {
 public:
  AppObserver(const JobOptions& options, const std::string& log_level);

  int64_t steps_done() const { return steps_done_; }
  void tell(const JobUpdate& update) const;

  spdlog::logger& log() override { return log_; }
  bool has_console() const override { return false; }
  void on_transfer(const std::string& what, int64_t bytes_done, int64_t bytes_total) override;
  void on_start(const StepSchedule& schedule, int64_t steps_done) override;
  void on_rows_wanted(Range rows) override;
  void on_step(const control::StepDone& step) override;
  void on_logged(const LoggedStep& entry) override;
  void on_evaluation(const control::EvaluationDone& evaluation) override;

 private:
  const std::function<void(const JobUpdate&)> on_event_;
  spdlog::logger log_;
  int64_t steps_done_ = 0;
};

LogLevel level_for_app(spdlog::level::level_enum level) {
  if (level >= spdlog::level::err) return LogLevel::error;
  if (level == spdlog::level::warn) return LogLevel::warning;
  return level == spdlog::level::info ? LogLevel::info : LogLevel::debug;
}

NamedValues values_for_app(const NamedMetrics& metrics) { return {{metrics.begin(), metrics.end()}}; }

AppObserver::AppObserver(const JobOptions& options, const std::string& log_level)
    : on_event_(options.on_event), log_("troupe") {
  log_.set_level(spdlog::level::from_str(log_level));
  // spdlog's own handler would print.
  log_.set_error_handler([](const std::string& error) { throw std::runtime_error(error); });
  if (!options.log) return;
  log_.sinks().push_back(
      std::make_shared<LineSink>([log = options.log](spdlog::level::level_enum level, std::string_view text) {
        log(level_for_app(level), text);
      }));
}

void AppObserver::tell(const JobUpdate& update) const {
  if (on_event_) on_event_(update);
}

void AppObserver::on_transfer(const std::string& what, int64_t bytes_done, int64_t bytes_total) {
  tell(event::Transfer{what, bytes_done, bytes_total});
}

void AppObserver::on_start(const StepSchedule& schedule, int64_t steps_done) {
  steps_done_ = steps_done;
  tell(event::Started{schedule.steps(), steps_done, schedule.global_batch()});
}

void AppObserver::on_rows_wanted(Range rows) { tell(event::RowsWanted{rows.begin, rows.size()}); }

void AppObserver::on_step(const control::StepDone& step) {
  steps_done_ = step.step;
  tell(event::Step{step.step, step.loss, step.grad_norm, step.learning_rate, step.tokens, step.seconds,
                   step.skipped, values_for_app(step.metrics)});
}

void AppObserver::on_logged(const LoggedStep& entry) {
  log_.info("step {}: loss {:.4f}, {:.0f} tokens/s", entry.last.step, entry.loss, entry.tokens_per_second);
}

void AppObserver::on_evaluation(const control::EvaluationDone& evaluation) {
  // Apps that were built before an event gained fields rely on the size of a JobUpdate.
  static_assert(std::max(sizeof(event::Step), sizeof(event::Evaluation)) <= sizeof(event::Ended));
  const Metrics& metrics = evaluation.metrics;
  NamedMetrics named;
  for (const auto& [name, value] : metrics.others)
    named[name.starts_with("eval_") ? name : "eval_" + name] = value;
  for (const MetricField& metric : metric_fields) {
    if (const std::optional<double>& value = metrics.*metric.field) named[std::string(metric.key)] = *value;
  }
  tell(event::Evaluation{evaluation.step, evaluation.loss, metrics.accuracy, metrics.f1, metrics.f1_micro,
                         metrics.mse, metrics.mae, metrics.pearson, values_for_app(named)});
}

template <class Work>
auto with_public_errors(Work work) {
  try {
    return work();
  } catch (const InputError& error) {
    throw Refusal(error.what());
  }
}

// Threads inherit this. The app's handlers then never run on the job's threads, and a broken pipe there is an
// error.
void block_signals() {
  sigset_t all;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&all, fault);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

}  // namespace

class Job::Run {
 public:
  Run(const JobOptions& options, std::vector<Reward> rewards)
      : request_(request_of(options, std::move(rewards))),
        observer_(options, parse_settings(request_.settings).log_level) {
    if (options.feeds_rows) request_.feed = &feed_;
    std::packaged_task<event::Ended(std::stop_token)> task([this](std::stop_token stop) {
      block_signals();
      request_.stop = std::move(stop);
      return announce(train());
    });
    ended_ = task.get_future();
    thread_ = std::jthread(std::move(task));
  }

  RowFeed& feed() {
    if (request_.feed == nullptr)
      throw Refusal("this job reads dataset_name; set feeds_rows to feed it rows");
    return feed_;
  }

  void cancel() { thread_.request_stop(); }
  event::Ended wait() const { return std::shared_future(ended_).get(); }

 private:
  event::Ended train() {
    using State = event::Ended::State;
    try {
      const JobResult result = run_job(request_, observer_);
      return {State::succeeded, "",
              result.steps,     result.train_loss,
              result.eval_loss, std::string(name_of(result.dtype)),
              result.slow_calls};
    } catch (const JobStopped&) {
      return {State::cancelled, "", observer_.steps_done()};
    } catch (const InputError& error) {
      return {State::refused, error.what(), observer_.steps_done()};
    } catch (const std::exception& error) {
      return {State::failed, error.what(), observer_.steps_done()};
    } catch (...) {
      return {State::failed, "a callback threw something that is not a std::exception",
              observer_.steps_done()};
    }
  }

  // It is too late for a callback to fail the job, so its exception goes to wait().
  event::Ended announce(event::Ended ended) {
    feed_.close(false);
    observer_.tell(ended);
    return ended;
  }

  RowFeed feed_;
  JobRequest request_;
  AppObserver observer_;
  std::shared_future<event::Ended> ended_;
  std::jthread thread_;  // Last, so that it ends first.
};

Job::Job(JobOptions options) : Job(std::move(options), {}) {}
Job::Job(JobOptions options, std::vector<Reward> rewards)
    : run_(
          with_public_errors([&] { return std::make_unique<Run>(std::move(options), std::move(rewards)); })) {
}
Job::Job(Job&&) noexcept = default;
Job& Job::operator=(Job&&) noexcept = default;
Job::~Job() = default;

bool Job::feed(const Row& row) {
  return with_public_errors([&] { return run_->feed().offer(row.json, true); }) == RowFeed::Answer::taken;
}

Job::Fed Job::try_feed(const Row& row) {
  const RowFeed::Answer answer = with_public_errors([&] { return run_->feed().offer(row.json, false); });
  if (answer == RowFeed::Answer::taken) return Fed::taken;
  return answer == RowFeed::Answer::full ? Fed::full : Fed::closed;
}

int64_t Job::rows_fed() { return run_->feed().await_rows(); }
void Job::end_rows() { run_->feed().end(); }
void Job::cancel() { run_->cancel(); }
event::Ended Job::wait() { return run_->wait(); }

}  // namespace troupe
