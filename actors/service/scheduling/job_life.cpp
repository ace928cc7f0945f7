#include "actors/service/scheduling/job_life.hpp"

#include <nlohmann/json.hpp>

namespace troupe::service {
namespace {

using Way = message::Steer::Way;
using Kind = RunOutcome::Kind;

// A tokenizer is loaded and a plan made in the service's own process, so one job could take every new service
// down.
constexpr int64_t most_false_starts = 10;

constexpr int64_t most_fruitless_runs = 10;

void come_to_rest(JobRecord& job, JobState state) {
  job.state = state;
  job.stopping = Stopping::no;
  job.slots_held = 0;
  job.progress.ranks.clear();
  job.progress.pending.reset();
  job.progress.slurm_job_id.reset();
  if (is_final(state)) job.finished_at = seconds_since_1970();
}

std::string fail(JobRecord& job, const std::string& error) {
  come_to_rest(job, JobState::failed);
  return job.error.emplace(abridged(error));
}

JobState state_after(Stopping stopping) {
  return stopping == Stopping::cancel  ? JobState::cancelled
         : stopping == Stopping::pause ? JobState::paused
                                       : JobState::queued;
}

// Whether the run is meant to end with a model, so that anything else is a failure.
bool runs_to_its_end(const JobRecord& job) {
  return job.stopping == Stopping::no || job.stopping == Stopping::stop;
}

// For a run that the cluster or a lack of devices has ended.
std::string queue_again(JobRecord& job, const std::string& cause) {
  job.fruitless_runs = job.progress.step > job.furthest_step ? 0 : job.fruitless_runs + 1;
  job.furthest_step = std::max(job.furthest_step, job.progress.step);
  if (job.fruitless_runs >= most_fruitless_runs) {
    return fail(
        job,
        fmt::format("{} runs in a row were cut short without getting beyond step {}; the last because {}",
                    most_fruitless_runs, job.furthest_step, cause));
  }
  come_to_rest(job, JobState::queued);
  return cause;
}

// Only ranks can write a model, so a job that has none goes through the queue once more.
bool stop_early(JobRecord& job) {
  if (job.stop_step) return false;
  if (job.shown_state() != JobState::running && job.progress.step == 0)
    throw Refusal("conflict", "job {} has trained nothing, so it has no model to keep; cancel it instead",
                  job.id);
  job.stop_step = job.progress.step;
  if (job.state != JobState::running) {
    job.state = JobState::queued;
  } else if (job.stopping == Stopping::no) {
    job.stopping = Stopping::stop;
  } else if (job.stopping == Stopping::pause) {
    job.stopping = Stopping::preempt;
  }
  return true;
}

// An earlier release's result lacks some of the keys.
void describe_saved_model(Progress& progress, const Json& result) {
  const auto number = [&](const char* key) {
    const Json value = result.value(key, Json());
    return value.is_null() ? std::nullopt : std::optional(value.get<double>());
  };
  progress.step = result.at("steps");
  progress.scores = {result.value("model_step", progress.step), number("eval_loss")};
  for (const MetricField& metric : metric_fields) progress.scores.metrics.*metric.field = number(metric.key);
  progress.scores.metrics.others = metrics_in(result, "eval_metrics");
  if (!progress.scores.loss) progress.scores = {};
}

}  // namespace

bool steer(JobRecord& job, Way way) {
  if (job.state == JobState::cancelled || job.stopping == Stopping::cancel) {
    if (way == Way::cancel) return false;
    throw Refusal("conflict", "job {} has been cancelled; retry it, or submit it again", job.id);
  }
  if (way == Way::stop && job.stop_step && job.state == JobState::succeeded) return false;
  if (is_final(job.state)) throw Refusal("conflict", "job {} has {} already", job.id, name_of(job.state));
  if (way == Way::stop) return stop_early(job);
  if (way == Way::pause && job.stop_step && job.state != JobState::paused)
    throw Refusal("conflict", "job {} is being stopped, and ends once its model is saved", job.id);
  const std::pair before(job.state, job.stopping);
  const Stopping wish = way == Way::cancel  ? Stopping::cancel
                        : way == Way::pause ? Stopping::pause
                                            : Stopping::no;
  if (job.state != JobState::running) {
    come_to_rest(job, state_after(wish));
  } else if (way != Way::resume) {
    job.stopping = wish;
  } else if (job.stopping == Stopping::pause) {
    // Its ranks cannot be called back, so it goes through the queue.
    job.stopping = Stopping::preempt;
  }
  return std::pair(job.state, job.stopping) != before;
}

JobRecord retry_of(const JobRecord& job) {
  if (job.state != JobState::failed && job.state != JobState::cancelled) {
    throw Refusal("conflict", "job {} {} {}; only a job that has failed or was cancelled can be retried",
                  job.id, is_final(job.state) ? "has" : "is", name_of(job.state));
  }
  JobRecord again{.owner = job.owner,
                  .request_id = fmt::format("retry of job {}", job.id),
                  .name = job.name,
                  .priority = job.priority,
                  .slots = job.slots,
                  .min_slots = job.min_slots,
                  .on_gpus = job.on_gpus,
                  .output_dir = job.output_dir,
                  .sweep = job.sweep,
                  .resume_state = job.resume_state};
  again.resume_state.false_starts = 0;
  return again;
}

void begin_run(JobRecord& job) {
  job.state = JobState::running;
  if (job.stop_step) job.stopping = Stopping::stop;
  ++job.runs;
  ++job.resume_state.false_starts;
  if (!job.started_at) job.started_at = seconds_since_1970();
}

std::string end_run(JobRecord& job, const RunOutcome& outcome) {
  job.resume_state.false_starts = 0;
  const Stopping stopping = job.stopping;
  if (outcome.kind == Kind::succeeded) {
    come_to_rest(job, JobState::succeeded);
    describe_saved_model(job.progress, Json::parse(job.resume_state.result));
    return "";
  }
  // More slots cannot help a job that has found num_processes too few.
  const bool needs_more = outcome.kind == Kind::short_of_ranks && outcome.ranks_needed <= job.slots;
  if (needs_more) job.slots_needed = std::max(job.slots_needed, outcome.ranks_needed);
  if (runs_to_its_end(job) && (needs_more || outcome.kind == Kind::interrupted))
    return queue_again(job, outcome.error);
  // A run that breaks while it is being stopped still has its earlier checkpoints.
  if (runs_to_its_end(job) || (outcome.kind == Kind::refused && stopping != Stopping::cancel))
    return fail(job, outcome.error);
  come_to_rest(job, state_after(stopping));
  if (outcome.kind != Kind::stopped) return outcome.error;
  return stopping == Stopping::shutdown  ? "the service is shutting down"
         : stopping == Stopping::preempt ? "pre-empted"
                                         : "";
}

std::string recover(JobRecord& job) {
  if (runs_to_its_end(job) && job.resume_state.false_starts >= most_false_starts) {
    return fail(
        job, fmt::format("the service died {} times in a row while it prepared this job, perhaps for lack of "
                         "memory; try the job with `troupe train`",
                         most_false_starts));
  }
  come_to_rest(job, state_after(job.stopping));
  return "the service was restarted";
}

}  // namespace troupe::service
