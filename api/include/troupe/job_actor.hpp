// A job as a typed actor in an app's own caf::actor_system. It is compiled with the app, which links CAF
// 0.17.
#pragma once

#include <caf/actor_system.hpp>
#include <caf/send.hpp>
#include <caf/stateful_actor.hpp>
#include <caf/typed_actor.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <caf/typed_response_promise.hpp>
#include <deque>
#include <troupe/job.hpp>

namespace troupe {
inline namespace v1 {

struct EndRows {};
struct CancelJob {};

// The reply to a Row, once the job has had room for it.
struct RowReceipt {
  enum class State { taken, refused, closed };

  State state = State::closed;
  std::string message;  // Why it was refused, or why the job could not keep it.
};

}  // namespace v1
}  // namespace troupe

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Row)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::RowReceipt)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::EndRows)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::CancelJob)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::JobUpdate)

namespace troupe {
inline namespace v1 {

using JobActor = caf::typed_actor<caf::replies_to<Row>::with<RowReceipt>, caf::reacts_to<EndRows>,
                                  caf::reacts_to<CancelJob>>;
using JobListener = caf::typed_actor<caf::reacts_to<JobUpdate>>;

namespace job_actor {

using Handle = JobActor::extend<caf::reacts_to<JobUpdate>>;

// The job, and the rows that wait for room in it, in order.
struct State {
  struct Waiting {
    Row row;
    caf::typed_response_promise<RowReceipt> promise;
  };

  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    for (Waiting& each : waiting) each.promise.deliver(RowReceipt{});
  }

  void cancel() {
    if (job) job->cancel();
  }

  void advance() {
    for (; !waiting.empty(); waiting.pop_front()) {
      RowReceipt receipt;
      try {
        const Job::Fed fed = job ? job->try_feed(waiting.front().row) : Job::Fed::closed;
        if (fed == Job::Fed::full) return;
        if (fed == Job::Fed::taken) receipt.state = RowReceipt::State::taken;
      } catch (const Refusal& refusal) {
        receipt = {RowReceipt::State::refused, refusal.what()};
      } catch (const std::exception& error) {
        // The row was sound, so later ones must not take its place.
        receipt.message = error.what();
        job->end_rows();
      }
      waiting.front().promise.deliver(std::move(receipt));
    }
    if (job && rows_ended) job->end_rows();
  }

  std::optional<Job> job;
  std::deque<Waiting> waiting;
  bool rows_ended = false;
};

inline Handle::behavior_type run(Handle::stateful_pointer<State> self, JobOptions options,
                                 const JobListener& listener, std::vector<Reward> rewards) {
  // The job keeps the actor alive until it has ended.
  options.on_event = [me = caf::actor_cast<Handle>(self),
                      own = std::move(options.on_event)](const JobUpdate& update) {
    caf::anon_send(me, update);
    if (own) own(update);
  };
  self->monitor(listener);
  self->set_down_handler([self](const caf::down_msg&) { self->state.cancel(); });
  self->set_exit_handler([self](const caf::exit_msg& exit) {
    if (exit.reason) self->state.cancel();
  });
  try {
    self->state.job.emplace(std::move(options), std::move(rewards));
  } catch (const std::exception& error) {
    self->send(self, JobUpdate(event::Ended{event::Ended::State::refused, error.what(), 0, {}, {}}));
  }
  return {[self](Row& row) {
            auto promise = self->make_response_promise<RowReceipt>();
            if (self->state.rows_ended) {
              promise.deliver(RowReceipt{});
              return promise;
            }
            self->state.waiting.push_back({std::move(row), promise});
            self->state.advance();
            return promise;
          },
          [self](EndRows) {
            self->state.rows_ended = true;
            self->state.advance();
          },
          [self](CancelJob) { self->state.cancel(); },
          [self, listener](JobUpdate& update) {
            const bool is_last = std::holds_alternative<event::Ended>(update);
            if (is_last) self->state.job.reset();
            self->state.advance();
            self->send(listener, std::move(update));
            if (is_last) self->quit();
          }};
}

}  // namespace job_actor

// The listener gets every event, and the actor quits after Ended. An exit message, or the listener's end,
// cancels the job.
inline JobActor spawn_job(caf::actor_system& system, JobOptions options, const JobListener& listener,
                          std::vector<Reward> rewards = {}) {
  // Checking rows, and waiting for a cancelled job, would hold up a shared thread.
  return system.spawn<caf::detached>(job_actor::run, std::move(options), listener, std::move(rewards));
}

}  // namespace v1
}  // namespace troupe
