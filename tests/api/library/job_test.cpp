// A job inside an app: its events, its ends, and how it leaves the process alone.
#include <csignal>

#include "tests/api/library/app.hpp"

namespace troupe::test {
namespace {

TEST_F(App, TrainsAsTheCommandDoesAndTellsOfEachStep) {
  const JobOptions options =
      from_file({{"eval_dataset_name", scratch_.write("held.jsonl", R"({"input_ids": [1, 2, 3]})")},
                 {"logging_steps", "1"}});
  const event::Ended ended = Job(options).wait();
  ASSERT_EQ(ended.message, "");
  ASSERT_EQ(
      run_program(command("train", options.settings | Flags{{"output_dir", scratch_ / "expected"}})).status,
      0);
  EXPECT_TRUE(weights() == weights("expected"));

  const std::vector<Json> log = logged(scratch_ / "expected", "loss");
  const std::vector<event::Step> told = events_.await<event::Step>();
  ASSERT_EQ(std::ssize(told), steps);
  for (size_t index = 0; index < told.size(); ++index) {
    EXPECT_EQ(told[index].loss, log.at(index).at("loss"));
    EXPECT_EQ(told[index].grad_norm, log.at(index).at("grad_norm"));
  }
  EXPECT_EQ(events_.await<event::Started>().at(0).global_batch, batch);
  EXPECT_EQ(events_.await<event::Evaluation>().back().loss, ended.eval_loss);
  EXPECT_EQ(events_.await<event::Ended>().size(), 1);
  EXPECT_EQ(ended.steps_done, steps);
}

TEST_F(App, RunsTwoJobsAtOnce) {
  Job first(fed());
  Job second(fed({{"output_dir", scratch_ / "second"}}));
  for (int64_t number = 0; number < steps * batch; ++number) {
    ASSERT_TRUE(first.feed(numbered_row(number)));
    ASSERT_TRUE(second.feed(numbered_row(number)));
  }
  expect_success(first);
  expect_success(second);
  EXPECT_TRUE(weights() == weights("second"));
}

TEST_F(App, CannotGiveTwoJobsOneFolder) {
  Job first(fed());
  first.rows_fed();
  EXPECT_THAT(Job(fed()).wait().message, HasSubstr("another job is writing to output_dir"));
  feed(first);
  expect_success(first);
}

TEST_F(App, KeepsItsSignalHandlersAndItsOutputToItself) {
  const auto handlers = [] {
    std::vector<void (*)(int)> all;
    for (int signal = 1; signal <= SIGSYS; ++signal) {
      struct sigaction action {};
      ::sigaction(signal, nullptr, &action);
      all.push_back(action.sa_handler);
    }
    return all;
  };
  const auto before = handlers();
  JobOptions options = fed({{"num_processes", "2"}, {"per_device_train_batch_size", "2"}});
  std::string log;
  options.log = [&](LogLevel, std::string_view line) { log.append(line).append("\n"); };
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  Job job(options);
  feed(job, batch);
  events_.await<event::Step>(1);
  const auto during = handlers();
  feed(job);
  job.wait();
  EXPECT_EQ(testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(during, before);
  EXPECT_EQ(handlers(), before);
  EXPECT_THAT(log, HasSubstr("Layout: 2 data"));
}

TEST_F(App, HearsOfWrongSettingsAtOnceAndOfWrongDataAtTheEnd) {
  EXPECT_THAT(refusal_from([&] {
                Job(from_file({{"learning_rat", "1"}})).wait();
              }),
              HasSubstr("learning_rate"));
  JobOptions elsewhere = from_file();
  elsewhere.worker_program = scratch_ / "nothing";
  EXPECT_THAT(refusal_from([&] { Job(elsewhere).wait(); }), HasSubstr("set worker_program"));
  elsewhere.worker_program = scratch_ / std::string(300, 'a');
  EXPECT_THAT(refusal_from([&] { Job(elsewhere).wait(); }), HasSubstr("set worker_program"));

  Job job(from_file({{"dataset_name", scratch_.write("bad.jsonl", R"({"input_ids": [1, 99999]})")}}));
  EXPECT_THAT(refusal_from([&] { job.feed(numbered_row(0)); }), HasSubstr("set feeds_rows"));
  EXPECT_EQ(job.wait().state, State::refused);
  EXPECT_THAT(job.wait().message, HasSubstr("bad.jsonl:1"));
}

TEST_F(App, ThatIgnoresItsChildrensEndsIsToldSo) {
  const auto before = std::signal(SIGCHLD, SIG_IGN);
  EXPECT_THAT(refusal_from([&] { Job(fed()).cancel(); }), HasSubstr("SIGCHLD"));
  std::signal(SIGCHLD, before);
}

TEST_F(App, FailsTheJobByThrowingFromACallback) {
  JobOptions options = from_file();
  options.on_event = [](const JobUpdate& update) {
    if (std::holds_alternative<event::Step>(update)) throw std::runtime_error("the app gave up");
  };
  const event::Ended ended = Job(options).wait();
  EXPECT_EQ(ended.state, State::failed);
  EXPECT_EQ(ended.message, "the app gave up");

  options = from_file();
  options.log = [](LogLevel, std::string_view) { throw std::runtime_error("the log is full"); };
  EXPECT_THAT(Job(options).wait().message, HasSubstr("the log is full"));
}

TEST_F(App, CancelsAJobByDestroyingIt) {
  {
    Job job(fed());
    feed(job, batch);
    events_.await<event::Step>(1);
  }
  EXPECT_EQ(events_.await<event::Ended>().at(0).state, State::cancelled);
  EXPECT_TRUE(names_in(scratch_ / "out").contains("checkpoint-1"));
}

}  // namespace
}  // namespace troupe::test
