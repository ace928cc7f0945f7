// report_to wandb, with a stand-in for the package that keeps each run in a JSON file.
#include <csignal>

#include "core/error.hpp"
#include "job/trackers/tracker_feed.hpp"
#include "tests/job/tracked_jobs.hpp"

namespace troupe::test {
namespace {

constexpr const char* fake_wandb = R"(
import json, os, pathlib, subprocess, sys, time
HERE = pathlib.Path(__file__).parent
FAULT = os.environ.get("FAULT")
print("noise from wandb")
if FAULT == "missing": raise ModuleNotFoundError(name="wandb")
class UsageError(Exception): pass
class Config(dict):
    def update(self, values, allow_val_change): super().update(values)
class Run:
    offline, url = False, "http://127.0.0.1/run"
    def __init__(self, arguments):
        self.path = HERE / "runs" / arguments["id"]
        self.kept = json.loads(self.path.read_text()) if self.path.exists() else dict(rows=[], summary={}, config={}, next=0)
        self.kept["arguments"] = arguments
        self.config = self.kept["config"] = Config(self.kept["config"])
        self.summary, self.starting_step = self.kept["summary"], self.kept["next"]
    def define_metric(self, name, step_metric=None, step_sync=None): self.kept["axis"] = step_metric
    def log(self, values, step, commit):
        if FAULT == "crash": sys.exit("out of luck")
        assert step >= self.kept["next"]
        self.kept["next"] = step + 1
        self.kept["rows"].append(values)
        self.summary.update(values)
    def finish(self, exit_code=0): self.path.write_text(json.dumps(dict(self.kept, exit_code=exit_code)))
def init(**arguments):
    if FAULT == "login": raise UsageError("api_key not configured")
    if FAULT == "hang":
        helper = subprocess.Popen(["cat"], stdin=subprocess.PIPE) if "TIED" in os.environ else subprocess.Popen(["sleep", "600"])
        (HERE / "ids.new").write_text(f"{os.getpid()} {helper.pid}")
        (HERE / "ids.new").rename(HERE / "ids")
        time.sleep(600)
    return Run(arguments)
)";

class Wandb : public TrackedJobs {
 protected:
  Wandb() {
    scratch_.write("wandb.py", fake_wandb);
    std::filesystem::create_directory(scratch_ / "runs");
    flags_ = {{"report_to", "wandb"}};
    variables_ = {{"PATH", Environment::of_process().get("PATH").value_or("")},
                  {"PYTHONPATH", scratch_.path()}};
  }

  // In the order of their ids, so a successor follows its run.
  std::vector<Json> runs() const {
    std::vector<Json> found;
    for (const std::string& id : names_in(scratch_ / "runs"))
      found.push_back(read_json_object(scratch_ / "runs" / id));
    return found;
  }

  static Points curve(const Json& run, const char* key) {
    Points points;
    for (const Json& row : run.at("rows")) {
      if (row.contains(key))
        points.emplace_back(row.at("train/global_step").get<int64_t>(), row[key].get<double>());
    }
    return points;
  }

  // The side process and the one that it started.
  std::vector<pid_t> await_hang() const {
    for (int turn = 0; turn < 6000 && !is_file(scratch_ / "ids"); ++turn)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    const std::string ids = read_file(scratch_ / "ids");
    return {std::stoi(ids), std::stoi(ids.substr(ids.find(' ')))};
  }
};

TEST_F(Wandb, AJobReportsUnderTransformersNames) {
  const Flags flags = flags_ | Flags{{"run_name", "it's \"$(one)\""},
                                     {"wandb_project", "tides"},
                                     {"wandb_run_group", "sea"},
                                     {"eval_split", "0.2"},
                                     {"eval_steps", "5"}};
  const Ended ended = run_program(command("train", job("out", flags)), variables_);
  ASSERT_TRUE(ends_with(0, ended, {"W&B at http://127.0.0.1/run"}));
  EXPECT_FALSE(mentions(ended.output + ended.messages, {"noise"}));
  ASSERT_EQ(runs().size(), 1);
  Json kept = runs()[0];
  EXPECT_EQ(kept["arguments"]["name"], "it's \"$(one)\"");
  EXPECT_EQ(kept["arguments"]["project"], "tides");
  EXPECT_EQ(kept["arguments"]["group"], "sea");
  EXPECT_EQ(kept["config"]["learning_rate"], 0.01);
  EXPECT_EQ(kept["axis"], "train/global_step");
  EXPECT_EQ(kept["exit_code"], 0);
  EXPECT_EQ(kept["summary"]["train_loss"], logged(scratch_ / "out", "train_loss").at(0)["train_loss"]);
  for (const auto& [name, key] : {std::pair{"train/loss", "loss"}, {"eval/loss", "eval_loss"}}) {
    Points expected;
    for (const Json& entry : logged(scratch_ / "out", key))
      expected.emplace_back(entry["step"].get<int64_t>(), entry[key].get<double>());
    EXPECT_GE(expected.size(), 2);
    EXPECT_EQ(curve(kept, name), expected);
  }
}

TEST_F(Wandb, ARunIsContinuedUnlessItsStepsAreMadeAgainInAnotherWay) {
  start({"a"});
  train_to(4);
  rewind_to(2);
  trackers_->take_up(*history_);
  train_to(5);
  trackers_->conclude(std::make_exception_ptr(RunError("a rank died")));
  EXPECT_EQ(runs().at(0)["exit_code"], 1);
  start({"a", "b"}, 2);
  train_to(7);
  trackers_->conclude(nullptr);
  ASSERT_EQ(runs().size(), 1);
  for (const int64_t last : {3, 4}) {
    start({"a", "c"}, 2, {{"learning_rate", "2"}});
    train_to(last);
    trackers_->conclude(nullptr);
  }
  ASSERT_EQ(runs().size(), 2);
  EXPECT_EQ(curve(runs()[0], "train/loss"), points_up_to(7));
  EXPECT_EQ(curve(runs()[1], "train/loss"), (Points{{1, 1}, {2, 2}, {3, 6}, {4, 8}}));
}

TEST_F(Wandb, WhatIsMissingOrBreaksOnlyWarns) {
  const Flags sound = variables_;
  const std::vector<std::pair<Flags, std::string>> cases{
      {{{"PATH", scratch_.path()}}, "no python3 on PATH"},
      {{{"FAULT", "missing"}}, "pip install wandb"},
      {{{"FAULT", "login"}}, "api_key not configured; check `wandb login`"},
      {{{"FAULT", "crash"}}, "out of luck"}};
  for (const auto& [variables, message] : cases) {
    variables_ = sound | variables;
    start({"a"}, 1);
    EXPECT_TRUE(comes_to_say(message)) << said_;
    train_to(3);
    trackers_->conclude(nullptr);
  }
  EXPECT_EQ(std::ranges::count(said_, '\n'), 5) << said_;
}

TEST_F(Wandb, AClientThatHangsEndsWithTheJob) {
  rewind_to(2);
  const Environment environment(variables_ | Flags{{"FAULT", "hang"}});
  std::optional<TrackerFeed> feed(std::in_place, "W&B",
                                  make_wandb_tracker(TrackedRun(settings_, {"a"}), environment),
                                  std::chrono::milliseconds(10), log_);
  feed->take_up(*history_);
  const std::vector<pid_t> processes = await_hang();
  feed->close(JobEnd::succeeded);
  feed->await_end();
  feed.reset();
  EXPECT_TRUE(mentions(said_, {"W&B may lack 2 of the log's entries"}));
  EXPECT_TRUE(std::ranges::all_of(processes, ends));
}

TEST_F(Wandb, AClientThatHangsEndsWithAJobThatIsKilled) {
  Running running(
      command("train", job("out", flags_ | Flags{{"max_steps", "100000"}, {"save_strategy", "no"}})),
      variables_ | Flags{{"FAULT", "hang"}, {"TIED", "1"}});
  const std::vector<pid_t> processes = await_hang();
  running.await_message("step 20/");
  ::kill(running.id(), SIGKILL);
  running.wait();
  EXPECT_TRUE(std::ranges::all_of(processes, ends));
}

}  // namespace
}  // namespace troupe::test
