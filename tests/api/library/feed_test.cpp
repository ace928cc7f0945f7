// Rows fed from memory.
#include <atomic>
#include <csignal>
#include <thread>

#include "tests/api/library/app.hpp"

namespace troupe::test {
namespace {

class FedRows : public App {
 protected:
  const Flags resume_{{"resume_from_checkpoint", "latest"}};
};

class FedLayout : public FedRows, public testing::WithParamInterface<Flags> {};

TEST_P(FedLayout, GivesTheBitsOfTheSameRowsInAFile) {
  Job job(fed(GetParam()));
  feed(job);
  EXPECT_FALSE(job.feed(numbered_row(0)));
  expect_success(job);
  EXPECT_FALSE(names_in(scratch_ / "out").contains(".fed-rows.jsonl"));
  expect_weights_of_the_file_job(GetParam());
}

INSTANTIATE_TEST_SUITE_P(, FedLayout,
                         testing::Values(Flags{}, Flags{{"model_name_or_path", fixture("models/gpt2")}},
                                         Flags{{"num_processes", "4"},
                                               {"tensor_parallel_size", "2"},
                                               {"zero_stage", "3"},
                                               {"per_device_train_batch_size", "1"},
                                               {"gradient_accumulation_steps", "2"}}),
                         [](const auto& each) { return std::to_string(each.index); });

TEST_F(FedRows, TrainAClassifier) {
  const Flags bert{{"model_name_or_path", fixture("models/bert")}, {"max_steps", "1"}, {"max_length", "64"}};
  Job job(fed(bert));
  std::ifstream file(fixture("models/bert/rows.jsonl"));
  for (std::string line; std::getline(file, line) && job.feed({line});) continue;
  expect_success(job);
  expect_weights_of_the_file_job(bert | Flags{{"dataset_name", fixture("models/bert/rows.jsonl")}});
}

TEST_F(FedRows, TrainRegression) {
  const Flags scorer{{"problem_type", "regression"}, {"num_labels", "2"}, {"max_steps", "2"}};
  Job job(fed(scorer));
  EXPECT_THAT(refusal_from([&] { job.feed({R"({"input_ids": [3], "label": 1})"}); }), HasSubstr("2 numbers"));
  std::string lines;
  for (int64_t number = 0; number < 2 * batch; ++number) {
    const std::string id = std::to_string(number);
    const Row row{std::string(R"({"input_ids": [9, )")
                      .append(id)
                      .append(R"(], "label": [-0.5, )")
                      .append(id)
                      .append("]}")};
    ASSERT_TRUE(job.feed(row));
    lines += row.json + "\n";
  }
  expect_success(job);
  expect_weights_of_the_file_job(scorer | Flags{{"dataset_name", scratch_.write("scored.jsonl", lines)}});
  EXPECT_EQ(Row::scored("a", {0.5, 1}).json, R"({"text":"a","label":[0.5,1.0]})");
}

TEST_F(FedRows, AreHeldBackUntilStepsMakeRoom) {
  std::mutex gate;
  std::unique_lock closed(gate);
  JobOptions options = fed();
  options.on_event = [&](const JobUpdate& update) {
    events_.add(update);
    if (std::holds_alternative<event::Started>(update)) const std::lock_guard passing(gate);
  };
  Job job(options);
  const int64_t room = events_.await<event::RowsWanted>(1)[0].count;
  EXPECT_EQ(room, 8 * batch);
  for (int64_t number = 0; number < room; ++number)
    EXPECT_EQ(job.try_feed(numbered_row(number)), Job::Fed::taken);
  EXPECT_EQ(job.try_feed(numbered_row(room)), Job::Fed::full);
  closed.unlock();
  const event::RowsWanted wanted = events_.await<event::RowsWanted>(2)[1];
  EXPECT_EQ(std::pair(wanted.rows_fed, wanted.count), std::pair(room, batch));
  feed(job);
  EXPECT_EQ(job.try_feed(numbered_row(0)), Job::Fed::closed);
  expect_success(job);
}

TEST_F(FedRows, AreCheckedOnArrivalAndABadOneChangesNothing) {
  Job job(fed());
  const auto refusal_of = [&](const Row& row) { return refusal_from([&] { job.feed(row); }); };
  EXPECT_THAT(refusal_of({R"({"words": 1})"}), HasSubstr("fed rows:1"));
  EXPECT_THAT(refusal_of(Row::text("there is no tokenizer")), HasSubstr("tokenizer"));
  feed(job, 5);
  EXPECT_THAT(refusal_of(Row::tokens({1, 99999})),
              testing::AllOf(HasSubstr("fed rows:6"), HasSubstr("99999")));
  EXPECT_THAT(refusal_of(Row::tokens({1, 2}, {-100, -100})), HasSubstr("no token to predict"));
  for (const char* json : {"", "{", "[1]", R"({"input_ids": [1, 2]} {})"})
    EXPECT_THAT(refusal_of({json}), HasSubstr("fed rows:6"));
  EXPECT_THAT(refusal_from([] { Row::text("\xff"); }), HasSubstr("not UTF-8"));
  feed(job);
  expect_success(job);
  expect_weights_of_the_file_job();
}

TEST_F(FedRows, RefuseSettingsThatNeedAllRowsAtOnce) {
  for (const auto& [name, value] : Flags{{"packing", "true"},
                                         {"eval_split", "0.1"},
                                         {"dataset_name", "rows.jsonl"},
                                         {"train_sampling_strategy", "random"},
                                         {"max_steps", "-1"},
                                         {"max_length", "None"}}) {
    const JobOptions options = fed({{name, value}});
    EXPECT_THAT(refusal_from([&] { Job(options).cancel(); }), HasSubstr(name));
  }
  JobOptions options = fed();
  options.settings.erase("max_length");
  EXPECT_THAT(refusal_from([&] { Job(options).cancel(); }), HasSubstr("need max_length"));
}

TEST_F(FedRows, MayComeMoreSlowlyThanACollectiveMayWait) {
  Job job(fed(
      {{"num_processes", "2"}, {"tensor_parallel_size", "2"}, {"ddp_timeout", "1"}, {"max_restarts", "0"}}));
  feed(job, batch + 1);
  events_.await<event::Step>(1);
  std::this_thread::sleep_for(std::chrono::seconds(3));
  feed(job);
  expect_success(job);
}

TEST_F(FedRows, OutlastARanksDeath) {
  JobOptions options = fed({{"log_level", "debug"}, {"save_steps", "2"}});
  std::atomic<pid_t> rank = 0;
  options.log = [&](LogLevel, std::string_view line) {
    const std::string_view words = "rank 0 is process ";
    if (line.starts_with(words)) rank = std::stoi(std::string(line.substr(words.size())));
  };
  Job job(options);
  feed(job, 5 * batch + 1);
  events_.await<event::Step>(5);
  ASSERT_GT(rank, 0);
  ::kill(rank, SIGKILL);
  feed(job);
  expect_success(job);
  EXPECT_EQ(events_.await<event::Started>().size(), 2);
  expect_weights_of_the_file_job();
}

TEST_F(FedRows, OutlastTheAppAndAHalfWrittenLine) {
  {
    Job job(fed());
    feed(job, 2 * batch);
    // Line breaks in a row must not split it in the spool.
    ASSERT_TRUE(job.feed({"\n" + numbered_row(2 * batch).json + "\r\n"}));
    events_.await<event::Step>(2);
  }
  std::ofstream(scratch_ / "out/.fed-rows.jsonl", std::ios::app) << R"({"input_ids": [1, 2, 3]})";
  Job job(fed(resume_));
  EXPECT_EQ(job.rows_fed(), 2 * batch + 1);
  feed(job);
  expect_success(job);
  expect_weights_of_the_file_job();
}

TEST_F(FedRows, ThatNoStepHasTakenAreNeverDiscardedUnasked) {
  {
    Job job(fed());
    feed(job, 3);
  }
  EXPECT_THAT(Job(fed()).wait().message, HasSubstr("holds rows that were fed to an unfinished job"));
  EXPECT_EQ(Job(fed(resume_)).rows_fed(), 3);
  EXPECT_EQ(Job(fed({{"overwrite_output_dir", "true"}})).rows_fed(), 0);
}

TEST_F(FedRows, ThatEndEarlyLeaveACheckpointAndSayWhatWouldFit) {
  {
    Job job(fed());
    feed(job, 3 * batch + 2);
    job.end_rows();
    EXPECT_FALSE(job.feed(numbered_row(0)));
    EXPECT_EQ(job.wait().state, State::refused);
    EXPECT_THAT(job.wait().message,
                testing::AllOf(HasSubstr("ended after 14"), HasSubstr("finish with max_steps 3")));
  }
  Job job(fed(resume_ | Flags{{"max_steps", "3"}}));
  expect_success(job);
  EXPECT_EQ(job.wait().steps_done, 3);
  EXPECT_EQ(Job(fed(resume_)).rows_fed(), 3 * batch + 2);
}

TEST_F(FedRows, OutlastAnAppThatResumedFromAnotherFolder) {
  {
    Job job(fed({{"max_steps", "1"}, {"output_dir", scratch_ / "first"}}));
    feed(job, batch);
    expect_success(job);
  }
  const Flags from_there{{"resume_from_checkpoint", scratch_ / "first/checkpoint-1"}};
  {
    Job job(fed(from_there));
    feed(job, batch + 2);
  }
  EXPECT_EQ(Job(fed(from_there)).rows_fed(), batch + 2);
}

TEST_F(FedRows, KeepTheFirstRowsFormatWhenTheJobResumes) {
  const Flags one_each{{"model_name_or_path", fixture("../../examples/alpaca_lora/model")},
                       {"per_device_train_batch_size", "1"}};
  {
    Job job(fed(one_each));
    ASSERT_TRUE(job.feed(Row::text("the first row")));
    events_.await<event::Step>(1);
  }
  Job job(fed(one_each | resume_));
  EXPECT_TRUE(job.feed({R"({"text": "the second row", "prompt": "a", "completion": " b"})"}));
  EXPECT_TRUE(job.feed(Row::text("the third row")));
}

TEST_F(FedRows, GoOnBeyondAFinishedJobsLastStep) {
  const Flags steady{{"lr_scheduler_type", "constant"}};
  {
    Job job(fed(steady | Flags{{"max_steps", "5"}}));
    feed(job, 5 * batch);
    expect_success(job);
  }
  Job job(fed(steady | resume_));
  EXPECT_EQ(job.rows_fed(), 5 * batch);
  feed(job);
  expect_success(job);
  expect_weights_of_the_file_job(steady);
}

}  // namespace
}  // namespace troupe::test
