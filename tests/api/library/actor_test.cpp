// A job as an actor in an app's own system.
#include <caf/actor_system_config.hpp>
#include <caf/scoped_actor.hpp>
#include <troupe/job_actor.hpp>

#include "tests/api/library/app.hpp"

namespace troupe::test {
namespace {

class AppActors : public App {
 protected:
  void TearDown() override { self_->send_exit(listener_, caf::exit_reason::user_shutdown); }

  JobActor spawn(JobOptions options) {
    options.on_event = nullptr;
    // It takes an argument for the reason that ActorSystem::spawn gives.
    const auto listen = [](JobListener::pointer, Events* events) -> JobListener::behavior_type {
      return {[events](const JobUpdate& update) { events->add(update); }};
    };
    listener_ = system_.spawn(listen, &events_);
    return spawn_job(system_, std::move(options), listener_);
  }

  RowReceipt receipt() {
    RowReceipt result;
    self_->receive([&](RowReceipt& reply) { result = std::move(reply); });
    return result;
  }

  caf::actor_system_config config_;
  caf::actor_system system_{config_.set("scheduler.policy", caf::atom("sharing"))};
  caf::scoped_actor self_{system_};
  JobListener listener_;
};

TEST_F(AppActors, AnswerRowsInOrderHoweverManyWait) {
  const JobActor job = spawn(fed());
  self_->send(job, Row::tokens({1, 99999}));
  for (int64_t number = 0; number <= steps * batch; ++number) self_->send(job, numbered_row(number));
  self_->send(job, EndRows{});
  EXPECT_THAT(receipt().message, HasSubstr("99999"));
  for (int64_t number = 0; number < steps * batch; ++number)
    EXPECT_EQ(receipt().state, RowReceipt::State::taken);
  EXPECT_EQ(receipt().state, RowReceipt::State::closed);
  ASSERT_TRUE(events_.await<event::Ended>(1)[0].succeeded());
  EXPECT_EQ(std::ssize(events_.await<event::Step>()), steps);
  expect_weights_of_the_file_job();
}

TEST_F(AppActors, CancelOnAMessage) {
  const JobActor job = spawn(fed());
  events_.await<event::Started>(1);
  self_->send(job, CancelJob{});
  EXPECT_EQ(events_.await<event::Ended>(1)[0].state, State::cancelled);
  self_->wait_for(job);
}

TEST_F(AppActors, AnswerEveryRowAndTellOfTheEndWhenToldToExit) {
  const JobActor job = spawn(fed({{"max_steps", "1000"}}));
  constexpr int64_t rows = 100 * batch;
  for (int64_t number = 0; number < rows; ++number) self_->send(job, numbered_row(number));
  self_->send_exit(job, caf::exit_reason::user_shutdown);
  for (int64_t number = 0; number < rows; ++number) EXPECT_NE(receipt().state, RowReceipt::State::refused);
  EXPECT_EQ(events_.await<event::Ended>(1)[0].state, State::cancelled);
}

TEST_F(AppActors, EndWithTheirListenerAndFreeTheFolder) {
  const JobActor job = spawn(fed());
  events_.await<event::Started>(1);
  self_->send_exit(listener_, caf::exit_reason::user_shutdown);
  self_->wait_for(job);
  Job next(from_file());
  expect_success(next);
}

TEST_F(AppActors, TellTheListenerOfWrongSettings) {
  spawn(fed({{"max_stepz", "1"}}));
  EXPECT_THAT(events_.await<event::Ended>(1)[0].message, HasSubstr("max_steps"));
}

}  // namespace
}  // namespace troupe::test
