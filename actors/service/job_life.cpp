#include "actors/service/job_life.hpp"

namespace troupe::service {
namespace {

using Way = message::Steer::Way;
using Kind = RunOutcome::Kind;

// A tokenizer is loaded and a plan made in the service's own process, so one job could take every new service
// down.
constexpr int64_t most_false_starts = 10;

void come_to_rest(JobRecord& job, JobState state) {
  job.state = state;
  job.stopping = Stopping::no;
  job.progress.ranks.clear();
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

}  // namespace

bool steer(JobRecord& job, Way way) {
  if (job.state == JobState::cancelled || job.stopping == Stopping::cancel) {
    if (way == Way::cancel) return false;
    throw Refusal("conflict", "job {} has been cancelled; submit it again", job.id);
  }
  if (is_final(job.state)) throw Refusal("conflict", "job {} has {} already", job.id, name_of(job.state));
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

void begin_run(JobRecord& job) {
  job.state = JobState::running;
  ++job.runs;
  ++job.resume_state.false_starts;
  if (!job.started_at) job.started_at = seconds_since_1970();
}

std::string end_run(JobRecord& job, const RunOutcome& outcome) {
  job.resume_state.false_starts = 0;
  const Stopping stopping = job.stopping;
  if (outcome.kind == Kind::succeeded) {
    come_to_rest(job, JobState::succeeded);
    job.progress.step = job.progress.steps.value_or(job.progress.step);
    return "";
  }
  // A run that breaks while it is being stopped still has its earlier checkpoints.
  if (stopping == Stopping::no || (outcome.kind == Kind::refused && stopping != Stopping::cancel))
    return fail(job, outcome.error);
  come_to_rest(job, state_after(stopping));
  if (outcome.kind != Kind::stopped) return outcome.error;
  return stopping == Stopping::shutdown  ? "the service is shutting down"
         : stopping == Stopping::preempt ? "pre-empted"
                                         : "";
}

std::string recover(JobRecord& job) {
  if (job.stopping == Stopping::no && job.resume_state.false_starts >= most_false_starts) {
    return fail(
        job, fmt::format("the service died {} times in a row while it prepared this job, perhaps for lack of "
                         "memory; try the job with `troupe train`",
                         most_false_starts));
  }
  come_to_rest(job, state_after(job.stopping));
  return "the service was restarted";
}

}  // namespace troupe::service
