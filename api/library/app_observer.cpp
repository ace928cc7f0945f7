#include "api/library/app_observer.hpp"

#include "job/line_sink.hpp"

namespace troupe {
namespace {

LogLevel level_for_app(spdlog::level::level_enum level) {
  if (level >= spdlog::level::err) return LogLevel::error;
  if (level == spdlog::level::warn) return LogLevel::warning;
  return level == spdlog::level::info ? LogLevel::info : LogLevel::debug;
}

}  // namespace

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
                   step.skipped});
}

void AppObserver::on_logged(const LoggedStep& entry) {
  log_.info("step {}: loss {:.4f}, {:.0f} tokens/s", entry.last.step, entry.loss, entry.tokens_per_second);
}

void AppObserver::on_evaluation(const control::EvaluationDone& evaluation) {
  tell(event::Evaluation{evaluation.step, evaluation.loss, evaluation.accuracy, evaluation.f1});
}

}  // namespace troupe
