// Ending a job early with its model, and giving one that failed another try.
#include <gtest/gtest.h>

#include <algorithm>

#include "actors/service/scheduling/job_life.hpp"
#include "tests/actors/service/service_fixture.hpp"

namespace troupe::test {
namespace {

class Stop : public Served {
 protected:
  // The model and its held-out loss must be those of a job that was told to take as many steps.
  void expect_as_if_planned(int64_t id, const std::string& name, const Flags& more) {
    const Json done = await_state(id, "succeeded");
    EXPECT_EQ(done["step"], done["result"]["steps"]);
    EXPECT_EQ(done["eval_step"], done["result"]["model_step"]);
    const Flags length{{"max_steps", done["eval_step"].dump()}, {"load_best_model_at_end", "false"}};
    const std::string direct = name + "-direct";
    ASSERT_EQ(run_program(command("train", job(direct, more | length))).status, 0);
    EXPECT_EQ(read_tensors(root_ / name), read_tensors(root_ / direct));
    EXPECT_EQ(done["eval_loss"], logged(root_ / direct, "eval_loss").back()["eval_loss"]);
    EXPECT_EQ(done["eval_loss"], done["result"]["eval_loss"]);
  }

  const Flags scored_ = endless_ | Flags{{"eval_split", "0.3"}};
  const Flags keeping_best_ =
      scored_ | Flags{{"num_processes", "2"}, {"eval_strategy", "steps"}, {"eval_steps", "5"},
                      {"save_steps", "5"},    {"save_total_limit", "1"},  {"load_best_model_at_end", "true"}};
};

TEST_F(Stop, ARunningJobEndsWithTheModelOfItsLastStep) {
  serve();
  const Flags wide = scored_ | Flags{{"num_processes", "2"}, {"zero_stage", "3"}};
  const int64_t id = submit("out", wide);
  const int64_t step = await_step(id, 3)["step"];
  EXPECT_EQ(ask("stop", {{"job_id", id}})["stopping"], "stop");
  expect_as_if_planned(id, "out", wide);
  EXPECT_GE(status(id)["step"], step);
  EXPECT_EQ(status(id)["eval_step"], status(id)["step"]);
  EXPECT_EQ(steer("stop", id), "ok");
}

TEST_F(Stop, TheBestModelIsSavedAndDescribed) {
  serve();
  for (const std::string strategy : {"steps", "best"}) {
    const Flags flags = keeping_best_ | Flags{{"save_strategy", strategy}, {"learning_rate", "0.01"}};
    const int64_t id = submit(strategy, flags);
    await_step(id, 22);
    steer("stop", id);
    expect_as_if_planned(id, strategy, flags);
    const std::vector<Json> losses = events(id, "evaluation", "eval_loss");
    EXPECT_EQ(events(id, "evaluation", "step").back(), status(id)["step"]);
    EXPECT_EQ(status(id)["eval_loss"], *std::min_element(losses.begin(), losses.end()));
    EXPECT_LT(status(id)["eval_loss"], losses.back());
  }
}

TEST_F(Stop, APausedOrPreemptedJobSavesTheModelOfItsCheckpoint) {
  serve({{"slots", "1"}});
  const int64_t paused = submit("paused", scored_);
  await_step(paused, 1);
  steer("pause", paused);
  const Json paused_at = await_state(paused, "paused")["step"];
  const int64_t preempted = submit("preempted", scored_);
  await_step(preempted, 1);
  const int64_t urgent = submit("urgent", endless_, -1);
  EXPECT_EQ(steer("stop", urgent), "conflict");
  ask("priority", {{"job_id", urgent}, {"priority", 1}});
  const Json preempted_at = await_state(preempted, "queued")["step"];

  for (const int64_t id : {paused, preempted}) EXPECT_EQ(ask("stop", {{"job_id", id}})["state"], "queued");
  await(paused, [](const Json& now) {
    return now["waiting"] == "it needs 1 slot, and running jobs hold 1 of the service's 1";
  });
  EXPECT_EQ(status(preempted)["waiting"], "job 1 is ahead of it in the queue, and waits for slots");
  steer("cancel", urgent);
  expect_as_if_planned(paused, "paused", scored_);
  EXPECT_EQ(status(paused)["step"], paused_at);
  EXPECT_EQ(await_state(preempted, "succeeded")["eval_step"], preempted_at);
}

TEST_F(Stop, AfterACrashAJobWithoutCheckpointsTrainsAsFarAgain) {
  serve();
  const int64_t id = submit("out", scored_);
  const pid_t rank = await_step(id, 40)["ranks"].at(0)["pid"];
  ::kill(rank, SIGSTOP);
  steer("stop", id);
  const Json step = status(id)["stop_step"];
  serve();
  expect_as_if_planned(id, "out", scored_);
  EXPECT_GE(step, 40);
  EXPECT_GE(status(id)["step"], step);
  EXPECT_EQ(status(id)["runs"], 2);
}

TEST_F(Stop, ARetryGoesOnFromTheLastCheckpoint) {
  serve();
  const Flags saving =
      scored_ |
      Flags{
          {"save_strategy", "steps"}, {"save_steps", "10"}, {"save_total_limit", "2"}, {"max_restarts", "0"}};
  const int64_t id = submit("out", saving);
  EXPECT_EQ(steer("retry", id), "conflict");
  ::kill(await_step(id, 25)["ranks"].at(0)["pid"].get<pid_t>(), SIGKILL);
  await_state(id, "failed");
  const int64_t again = ask("retry", {{"job_id", id}})["job_id"];
  EXPECT_EQ(ask("retry", {{"job_id", id}})["job_id"], again);
  EXPECT_EQ(ask("find", {{"name", "out"}})["job_id"], again);
  steer("stop", again);
  expect_as_if_planned(again, "out", saving);
  EXPECT_TRUE(mentions(log_of(again), {"Resuming from checkpoint-"}));
  EXPECT_EQ(events(again, "step", "step").size(), status(again)["step"]);
  EXPECT_EQ(status(id)["state"], "failed");
}

TEST(StopRequest, OutlastsAPauseUnderWayButNotAFailure) {
  using service::message::Steer;
  service::JobRecord job{.progress = {.step = 7}};
  begin_run(job);
  steer(job, Steer::Way::pause);
  EXPECT_TRUE(steer(job, Steer::Way::stop));
  EXPECT_FALSE(steer(job, Steer::Way::stop));
  EXPECT_THROW(steer(job, Steer::Way::pause), service::Refusal);
  end_run(job, {service::RunOutcome::Kind::stopped});
  EXPECT_EQ(job.state, service::JobState::queued);
  begin_run(job);
  job = service::JobRecord::from(job.stored());
  EXPECT_EQ(job.stopping, service::Stopping::stop);
  EXPECT_EQ(job.stop_step, 7);
  end_run(job, {service::RunOutcome::Kind::failed, "no space"});
  EXPECT_EQ(job.error, "no space");
}

}  // namespace
}  // namespace troupe::test
