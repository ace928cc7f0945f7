// report_to mlflow, against a server that keeps MLflow's rules: limited batches, and params that never
// change.
#include <atomic>
#include <mutex>

#include "core/error.hpp"
#include "job/job_request.hpp"
#include "job/trackers/tracker_feed.hpp"
#include "tests/job/loopback_server.hpp"
#include "tests/job/tracked_jobs.hpp"

namespace troupe::test {
namespace {

class MockMlflow {
 public:
  struct Run {
    std::string experiment = "0";
    std::string name;
    std::string status = "RUNNING";
    Flags tags;
    Flags params;
    std::map<std::string, std::vector<std::pair<int64_t, double>>> metrics;
  };

  ~MockMlflow() { hangs = false; }

  const std::string& url() const { return server_.url(); }

  // Orders what the server has stored for another process before the reads that follow.
  void settle() { const std::lock_guard lock(mutex_); }

  // Use these only while no job reports.
  std::vector<Run> runs;
  Words experiments{"Default"};
  std::string authorization;

  std::atomic<int> status = 0;                 // If set, the answer to everything.
  std::atomic<bool> loses_one_answer = false;  // That to metrics which it has stored.
  std::atomic<bool> hangs = false;

 private:
  void serve(const httplib::Request& request, httplib::Response& response) {
    while (hangs) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    const std::lock_guard lock(mutex_);
    authorization = request.get_header_value("Authorization");
    response.status = status;
    if (response.status != 0) return;
    Json body = Json::object();
    for (const auto& [key, value] : request.params) body[key] = value;
    if (request.method == "POST") {
      EXPECT_EQ(request.get_header_value("Content-Type"), "application/json");
      body = Json::parse(request.body);
    }
    const Json reply = answer(request.path.substr(std::string_view("/api/2.0/mlflow/").size()), body);
    response.status = reply.contains("error_code") ? 404 : 200;
    if (body.contains("metrics") && loses_one_answer.exchange(false)) response.status = 504;
    response.set_content(reply.dump(), "application/json");
  }

  Json answer(const std::string& path, const Json& body) {
    if (path == "experiments/create") {
      experiments.push_back(body.at("name"));
      return {{"experiment_id", std::to_string(experiments.size() - 1)}};
    }
    if (path == "experiments/get-by-name") {
      const auto found = std::ranges::find(experiments, body.at("experiment_name").get<std::string>());
      if (found == experiments.end()) return {{"error_code", "RESOURCE_DOES_NOT_EXIST"}};
      return {{"experiment", {{"experiment_id", std::to_string(found - experiments.begin())}}}};
    }
    if (path == "runs/search") {
      for (size_t id = runs.size(); id-- > 0;) {
        if (body.at("filter") == fmt::format("tags.`troupe.run` = '{}'", runs[id].tags["troupe.run"]) &&
            body.at("experiment_ids").at(0) == runs[id].experiment)
          return {{"runs", Json::array({described(id)})}};
      }
      return Json::object();
    }
    if (path == "runs/create") runs.push_back({body.at("experiment_id"), body.value("run_name", "")});
    const size_t id =
        path == "runs/create" ? runs.size() - 1 : std::stoul(body.at("run_id").get<std::string>());
    if (id >= runs.size()) return {{"error_code", "RESOURCE_DOES_NOT_EXIST"}, {"message", "No such\nrun."}};
    store(body, runs[id]);
    return {{"run", described(id)}};
  }

  static void store(const Json& body, Run& run) {
    const auto items = [&](const char* list, size_t most) {
      EXPECT_LE(body.value(list, Json::array()).size(), most);
      return body.value(list, Json::array());
    };
    run.status = body.value("status", run.status);
    for (const Json& tag : items("tags", 100)) run.tags[tag.at("key")] = tag.at("value").get<std::string>();
    for (const Json& param : items("params", 100)) {
      const auto value = param.at("value").get<std::string>();
      EXPECT_LE(value.size(), 500);
      EXPECT_EQ(run.params.emplace(param.at("key").get<std::string>(), value).first->second, value);
    }
    for (const Json& metric : items("metrics", 1000))
      run.metrics[metric.at("key")].emplace_back(metric.at("step").get<int64_t>(),
                                                 metric.at("value").get<double>());
  }

  Json described(size_t id) const {
    const Run& run = runs[id];
    Json data = Json::object();
    for (const auto& [key, value] : run.tags) data["tags"].push_back({{"key", key}, {"value", value}});
    for (const auto& [key, value] : run.params) data["params"].push_back({{"key", key}, {"value", value}});
    for (const auto& [key, points] : run.metrics)
      data["metrics"].push_back(
          {{"key", key}, {"step", points.back().first}, {"value", points.back().second}});
    return {
        {"info", {{"run_id", std::to_string(id)}, {"experiment_id", run.experiment}, {"status", run.status}}},
        {"data", data}};
  }

  std::mutex mutex_;
  LoopbackServer server_{[this](const auto& request, auto& response) { serve(request, response); }};
};

class Mlflow : public TrackedJobs {
 protected:
  Mlflow() {
    flags_ = {{"report_to", "mlflow"}};
    variables_ = {{"MLFLOW_TRACKING_URI", mlflow_.url() + "/"}, {"no_proxy", "*"}};
  }
  void TearDown() override { trackers_.reset(); }

  void end_at(int64_t step, const std::exception_ptr& error = nullptr) {
    train_to(step);
    trackers_->conclude(error);
  }

  MockMlflow mlflow_;
  std::vector<MockMlflow::Run>& runs_ = mlflow_.runs;
};

TEST_F(Mlflow, AJobReportsItsSettingsAndLogAndContinuesItsRun) {
  const Flags variables = variables_ | Flags{{"MLFLOW_EXPERIMENT_NAME", "tides & 'ebbs'"},
                                             {"MLFLOW_TRACKING_TOKEN", "secret"},
                                             {"MLFLOW_TAGS", R"({"team": "sea"})"}};
  const Flags flags =
      flags_ | Flags{{"run_name", "first \"try\""}, {"eval_split", "0.2"}, {"eval_steps", "5"}};
  ASSERT_TRUE(
      ends_with(0, run_program(command("train", job("out", flags)), variables), {"/#/experiments/1/runs/0"}));
  const Flags longer = flags | latest_ | Flags{{"max_steps", "14"}};
  ASSERT_TRUE(ends_with(0, run_program(command("train", job("out", longer)), variables), {"Resuming"}));
  mlflow_.settle();
  EXPECT_EQ(mlflow_.experiments, (Words{"Default", "tides & 'ebbs'"}));
  EXPECT_EQ(mlflow_.authorization, "Bearer secret");
  ASSERT_EQ(runs_.size(), 1);
  EXPECT_EQ(runs_[0].name, "first \"try\"");
  EXPECT_EQ(runs_[0].status, "FINISHED");
  EXPECT_EQ(runs_[0].params["learning_rate"], "0.01");
  EXPECT_EQ(runs_[0].params["max_steps"], "10");
  EXPECT_EQ(runs_[0].tags["troupe.resumed_with.max_steps"], "14");
  EXPECT_EQ(runs_[0].tags["team"], "sea");
  for (const char* key : {"loss", "grad_norm", "learning_rate", "eval_loss"}) {
    Points expected;
    for (const Json& entry : logged(scratch_ / "out", key))
      expected.emplace_back(entry["step"].get<int64_t>(), entry[key].get<double>());
    EXPECT_GE(expected.size(), 3);
    EXPECT_EQ(runs_[0].metrics[key], expected) << key;
  }
}

TEST_F(Mlflow, NoStepIsDoubledByARestartOrByResuming) {
  start({"a"});
  train_to(7);
  rewind_to(5);
  trackers_->take_up(*history_);
  end_at(9, std::make_exception_ptr(RunError("a rank died")));
  EXPECT_EQ(runs_.at(0).status, "FAILED");
  start({"a", "b"}, 5, {{"zero_stage", "2"}});
  end_at(12, std::make_exception_ptr(JobStopped()));
  ASSERT_EQ(runs_.size(), 1);
  EXPECT_EQ(runs_[0].status, "KILLED");
  EXPECT_EQ(runs_[0].metrics["loss"], points_up_to(12));
}

TEST_F(Mlflow, StepsThatAreMadeAgainInAnotherWayGoToANewRun) {
  start({"a"});
  end_at(4);
  const Flags faster{{"learning_rate", "2"}};
  start({"a", "b"}, 4, faster);
  end_at(6);
  ASSERT_EQ(runs_.size(), 1);
  // The run's steps 3 and 4 were made at the first rate.
  start({"a", "c"}, 2, faster);
  end_at(4);
  EXPECT_TRUE(mentions(said_, {"a new run"}));
  ASSERT_EQ(runs_.size(), 2);
  EXPECT_EQ(runs_[0].metrics["loss"], (Points{{1, 1}, {2, 2}, {3, 3}, {4, 4}, {5, 10}, {6, 12}}));
  start({"a", "c", "d"}, 2, faster);
  end_at(5);
  ASSERT_EQ(runs_.size(), 2);
  EXPECT_EQ(runs_[1].metrics["loss"], (Points{{1, 1}, {2, 2}, {3, 6}, {4, 8}, {5, 10}}));
}

TEST_F(Mlflow, AForkAndEachRunOfFormat1HaveARunOfTheirOwn) {
  const std::vector<std::pair<Words, size_t>> jobs{{{"a"}, 1},
                                                   {{"a", "fork-1", "b"}, 2},
                                                   {{"a", "fork-1", "b", "c"}, 2},
                                                   {{"a", "fork-1", "d"}, 3},
                                                   {{"format-1", "e"}, 4},
                                                   {{"format-1", "f"}, 5},
                                                   {{"format-1", "f", "g"}, 5}};
  for (const auto& [lineage, count] : jobs) {
    start(lineage, 3);
    end_at(3);
    ASSERT_EQ(runs_.size(), count) << lineage.back();
    EXPECT_EQ(runs_.back().metrics["loss"], points_up_to(3));
  }
}

TEST_F(Mlflow, ANamedRunIsTakenWithBasicAuthenticationAndALongSettingIsCut) {
  runs_.push_back({"3", "made by the user"});
  variables_ =
      variables_ |
      Flags{{"MLFLOW_RUN_ID", "0"}, {"MLFLOW_TRACKING_USERNAME", "ann"}, {"MLFLOW_TRACKING_PASSWORD", "a:b"}};
  start({"a"}, 0, {{"chat_template", std::string(496, 'x') + "€€€"}});
  end_at(2);
  ASSERT_EQ(runs_.size(), 1);
  EXPECT_EQ(runs_[0].metrics["loss"], points_up_to(2));
  EXPECT_EQ(runs_[0].params["chat_template"], std::string(496, 'x') + "...");
  EXPECT_EQ(mlflow_.authorization, "Basic YW5uOmE6Yg==");
  variables_["MLFLOW_RUN_ID"] = "7";
  start({"b"});
  end_at(2);
  EXPECT_TRUE(mentions(said_, {"runs/get with status 404: No such run."}));
}

TEST_F(Mlflow, AServerThatWasDownGetsEveryStepOnce) {
  mlflow_.status = 503;
  start({"a"});
  train_to(300);
  ASSERT_TRUE(comes_to_say("status 503"));
  mlflow_.loses_one_answer = true;
  mlflow_.status = 0;
  end_at(400);
  EXPECT_TRUE(mentions(said_, {"may lack", "status 504"}));
  start({"a", "b"}, 400);
  end_at(600);
  ASSERT_EQ(runs_.size(), 1);
  EXPECT_EQ(runs_[0].metrics["loss"], points_up_to(600));
}

TEST_F(Mlflow, AServerThatNeverAnswersIsLeftAtTheEnd) {
  mlflow_.hangs = true;
  rewind_to(0);
  TrackerFeed feed("MLflow", make_mlflow_tracker(TrackedRun(settings_, {"a"}), Environment(variables_)),
                   std::chrono::milliseconds(100), log_);
  feed.take_up(*history_);
  train_to(3);
  feed.follow();
  feed.close(JobEnd::succeeded);
  feed.await_end();
  EXPECT_TRUE(mentions(said_, {"may lack 3 of the log's entries", "more than 0.1 s"}));
}

TEST_F(Mlflow, WhatCannotBeUsedOnlyWarnsAndShowsNoSecret) {
  const Flags sound = variables_;
  mlflow_.status = 401;
  const std::vector<std::pair<Flags, std::string>> cases{
      {{{"MLFLOW_TRACKING_URI", ""}}, "MLFLOW_TRACKING_URI is not set"},
      {{{"MLFLOW_TRACKING_URI", "postgresql://ann:secret@127.0.0.1/runs"}}, "`mlflow server`"},
      {{{"MLFLOW_TRACKING_URI", "http://ann:secret@" + mlflow_.url().substr(7)}},
       "check MLFLOW_TRACKING_TOKEN"},
      {{{"MLFLOW_TRACKING_TOKEN", "secret\nHost: other"}}, "as one word"},
      {{{"MLFLOW_TAGS", "team=sea"}}, "JSON object"}};
  for (const auto& [variables, message] : cases) {
    variables_ = sound | variables;
    start({"a"});
    end_at(1);
    EXPECT_TRUE(mentions(said_, {message}));
  }
  EXPECT_FALSE(mentions(said_, {"secret"}));
}

// Keeps the steps that it is sent, and fails at first.
class FlakyTracker final : public Tracker {
 public:
  explicit FlakyTracker(std::vector<int64_t>& steps) : steps_(steps) {}
  Opened open(const StartingLog& /*start*/, const std::stop_token& /*stop*/) override { return {"here"}; }
  void send(const std::vector<TimedEntry>& entries) override {
    if (!std::exchange(has_failed_, true)) throw RunError("down");
    for (const TimedEntry& entry : entries)
      steps_.push_back(std::stoll(entry.json.substr(entry.json.find(':') + 1)));
  }
  void finish(JobEnd /*end*/) override {}

 private:
  std::vector<int64_t>& steps_;
  bool has_failed_ = false;
};

TEST_F(TrackedJobs, WhatTheQueueHasNoRoomForIsTakenFromTheLogLater) {
  constexpr int64_t last = TrackerFeed::most_queued + 10;
  std::vector<int64_t> steps;
  rewind_to(0);
  TrackerFeed feed("flaky", std::make_unique<FlakyTracker>(steps), std::chrono::minutes(1), log_);
  feed.take_up(*history_);
  train_to(last);
  for (int turn = 0; turn < 6000 && !mentions(said_, {"caught up"}); ++turn) {
    feed.follow();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  feed.close(JobEnd::succeeded);
  feed.await_end();
  EXPECT_TRUE(mentions(said_, {"cannot report to flaky: down", "flaky has caught up"}));
  ASSERT_EQ(steps.size(), last);
  EXPECT_EQ(std::ranges::adjacent_find(steps, std::greater_equal()), steps.end());
}

}  // namespace
}  // namespace troupe::test
