#include "job/trackers/trackers.hpp"

#include <spdlog/logger.h>

#include <algorithm>

#include "core/error.hpp"
#include "job/job_request.hpp"
#include "job/trackers/tracker_feed.hpp"

namespace troupe {
namespace {

JobEnd job_end_of(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
    return JobEnd::succeeded;
  } catch (const JobStopped&) {
    return JobEnd::stopped;
  } catch (...) {
    return JobEnd::failed;
  }
}

}  // namespace

Trackers::Trackers(const Settings& settings, const Environment& environment,
                   const std::vector<std::string>& lineage, spdlog::logger& log) {
  if (settings.report_to.empty()) return;
  const TrackedRun run(settings, lineage);
  const auto wants = [&](const char* target) { return std::ranges::count(settings.report_to, target) > 0; };
  const auto add = [&](const char* target, const char* name, auto make, std::chrono::seconds longest_wait) {
    try {
      if (wants(target))
        feeds_.push_back(std::make_unique<TrackerFeed>(name, make(run, environment), longest_wait, log));
    } catch (const InputError& error) {
      log.warn("nothing is reported to {}: {}", name, error.what());
    }
  };
  if (wants("tensorboard")) tensorboard_.emplace(settings, run.id, log);
  add("mlflow", "MLflow", make_mlflow_tracker, std::chrono::seconds(10));
  // Its client takes seconds to start, and more to finish a run.
  add("wandb", "W&B", make_wandb_tracker, std::chrono::seconds(30));
}

Trackers::~Trackers() = default;

void Trackers::take_up(const History& history) {
  if (tensorboard_) tensorboard_->take_up(history);
  for (const auto& feed : feeds_) feed->take_up(history);
}

void Trackers::follow(const History& history) {
  if (tensorboard_) tensorboard_->follow(history);
  for (const auto& feed : feeds_) feed->follow();
}

void Trackers::conclude(const std::exception_ptr& error) {
  for (const auto& feed : feeds_) feed->close(job_end_of(error));
  for (const auto& feed : feeds_) feed->await_end();
  feeds_.clear();
}

}  // namespace troupe
