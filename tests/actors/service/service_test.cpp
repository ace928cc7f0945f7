#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <future>

#include "actors/service/store/job_store.hpp"
#include "tests/actors/service/service_fixture.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

class Service : public Served {
 protected:
  // Cancels an endless job, whose losses must be those of a run that nothing disturbed.
  void expect_undisturbed(int64_t id, const Flags& more) {
    steer("cancel", id);
    await_state(id, "cancelled");
    const std::vector<Json> losses = events(id, "step", "loss");
    const Flags direct =
        job("direct", more | Flags{{"max_steps", std::to_string(losses.size())}, {"save_strategy", "no"}});
    ASSERT_EQ(run_program(command("train", direct)).status, 0);
    std::vector<Json> expected;
    for (const Json& entry : logged(root_ / "direct", "loss")) expected.push_back(entry["loss"]);
    EXPECT_EQ(losses, expected);
  }

  // Makes it look as if the service had been killed just before it recorded the job's end.
  void forget_the_end(int64_t id) {
    service_.reset();
    service::JobStore store(state_ / "jobs.db", {});
    service::JobRecord record = store.find(id).value();
    record.state = service::JobState::running;
    record.finished_at.reset();
    store.save(record, {});
  }
};

TEST_F(Service, ReadsAModelsLogAgainForADownloadOnlyOnceItHasChanged) {
  serve();
  const int64_t id = submit("out");
  await_state(id, "succeeded");
  const Json file = ask("files", {{"job_id", id}})["files"][0];
  const Json piece{{"job_id", id}, {"name", file["name"]}, {"revision", file["revision"]}};
  const fs::path log = root_ / "out/trainer_state.json";
  const int watch = ::inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  ASSERT_GE(::inotify_add_watch(watch, log.c_str(), IN_OPEN), 0);
  EXPECT_EQ(code_in(reply_to("download", piece)), "ok");
  std::array<char, 1024> openings{};
  EXPECT_EQ(::read(watch, openings.data(), openings.size()), -1);
  ::close(watch);
  write_file(log, "{}");
  EXPECT_EQ(code_in(reply_to("download", piece)), "gone");
}

TEST_F(Service, RunsAJobAndTellsItsWholeStoryToALateSubscriber) {
  serve();
  const Flags flags{{"max_steps", "5"}, {"eval_split", "0.3"}, {"run_name", "first"}};
  const int64_t id = submit("out", flags);
  const Json done = await_state(id, "succeeded");
  EXPECT_EQ(done["name"], "first");
  EXPECT_EQ(done["step"], 5);
  EXPECT_EQ(done["result"]["steps"], 5);
  EXPECT_EQ(done["settings"]["max_steps"], "5");
  EXPECT_EQ(done["loss"], logged(root_ / "out", "loss").back()["loss"]);
  EXPECT_EQ(done["eval_loss"], logged(root_ / "out", "eval_loss").back()["eval_loss"]);

  serve();
  EXPECT_EQ(submit("out", flags), id);
  EXPECT_EQ(code_in(reply_to("submit", {{"request_id", "out"}, {"job", job("other")}})), "conflict");
  EXPECT_THAT(events(id, "state", "state"), ElementsAre("queued", "running", "succeeded"));
  EXPECT_THAT(events(id, "step", "step"), ElementsAre(1, 2, 3, 4, 5));
  Json paged = Json::array();
  for (Json page{{"more", true}, {"cursor", 0}}; page["more"] == true;) {
    page = ask("events", {{"after", page["cursor"]}, {"limit", 3}});
    paged.insert(paged.end(), page["events"].begin(), page["events"].end());
  }
  EXPECT_EQ(paged, ask("events")["events"]);
  const Json last = ask("logs", {{"job_id", id}, {"tail", 1}});
  EXPECT_TRUE(mentions(last["lines"].at(0)["text"].get<std::string>(), {"The model is in"}));
  const Json curves = ask("metrics", {{"job_id", id}, {"max_points", 3}});
  EXPECT_EQ(curves["steps"].at(1)["step"], 3);
  EXPECT_EQ(curves["steps"].at(2)["step"], 5);
  EXPECT_EQ(curves["evaluations"].size(), 2);
  EXPECT_EQ(steer("cancel", id), "conflict");
  EXPECT_EQ(steer("cancel", id + 1), "not_found");
}

TEST_F(Service, PreemptionPausingAndShutdownLeaveNoTraceInTheResult) {
  serve();
  const Flags wide = endless_ | Flags{{"num_processes", "2"}};
  const int64_t id = submit("long", wide);
  const Json ranks = await(id, [](const Json& now) {
    return now["step"] > 0 && now["ranks"].at(0)["state"] == "training" &&
           now["ranks"].at(1)["state"] == "training";
  })["ranks"];
  EXPECT_THAT(service_->children(),
              testing::UnorderedElementsAre(ranks[0]["pid"].get<int>(), ranks[1]["pid"].get<int>()));
  EXPECT_EQ(ask("info")["service"]["slots_used"], 2);
  const int64_t step = status(id)["step"];
  await_state(submit("urgent", {}, 1), "succeeded");
  await_step(id, status(id)["step"].get<int64_t>() + 20, 2);

  EXPECT_EQ(steer("pause", id), "ok");
  const int64_t paused_at = await_state(id, "paused")["step"];
  EXPECT_GT(paused_at, step);
  EXPECT_TRUE(exists(root_ / "long" / fmt::format("checkpoint-{}", paused_at)));
  EXPECT_THAT(service_->children(), testing::IsEmpty());
  EXPECT_EQ(steer("resume", id), "ok");
  await_step(id, paused_at + 20, 3);

  ::kill(service_->id(), SIGTERM);
  EXPECT_EQ(service_->wait().status, 0);
  serve({{"slots", "1"}});
  const int64_t stopped_at = await_state(id, "paused")["step"];
  EXPECT_TRUE(exists(root_ / "long" / fmt::format("checkpoint-{}", stopped_at)));
  EXPECT_EQ(steer("resume", id), "conflict");
  serve();
  steer("resume", id);
  await_step(id, stopped_at + 2, 4);
  EXPECT_THAT(events(id, "state", "stopping"), testing::IsSupersetOf({"preempt", "pause", "shutdown"}));
  expect_undisturbed(id, wide);
}

TEST_F(Service, AKilledServicesJobResumesOnlyOnceItsRanksAreGone) {
  serve();
  const Flags saving =
      endless_ | Flags{{"save_strategy", "steps"}, {"save_steps", "10"}, {"save_total_limit", "2"}};
  const int64_t id = submit("long", saving);
  const pid_t rank = await_step(id, 35)["ranks"].at(0)["pid"];
  std::set<fs::path> held;
  for (const fs::directory_entry& entry : fs::directory_iterator(fmt::format("/proc/{}/fd", rank))) {
    std::error_code closed;
    if (const fs::path file = read_symlink(entry, closed); file.parent_path() == state_)
      held.insert(file.filename());
  }
  EXPECT_THAT(held, ElementsAre("ranks.lock"));
  service_.reset();
  ASSERT_TRUE(ends(rank));
  int64_t step = 0;
  {
    const File dying_rank(state_ / "ranks.lock", File::Mode::read);
    ASSERT_EQ(::flock(dying_rank.descriptor(), LOCK_EX), 0);
    serve();
    service_->await_message("No job starts");
    step = await_state(id, "queued")["step"];
    const Json cursor = ask("events", {{"tail", 0}})["cursor"];
    EXPECT_TRUE(ask("events", {{"after", cursor}, {"wait", 0.1}})["events"].empty());
  }
  await_step(id, step + 30, 2);
  EXPECT_TRUE(mentions(log_of(id), {"Resuming from checkpoint-"}));
  expect_undisturbed(id, saving);
}

TEST_F(Service, AKilledServiceLeavesNoEditedTokenizerBehind) {
  const Scratch temporary;
  service_.emplace(serve_command(), Flags{{"TMPDIR", temporary.path()}}).await_message("Listening on");
  client_.emplace(service_endpoint_in(state_));
  const int64_t id = submit(
      "out", endless_ | Flags{{"model_name_or_path", fixture("../../examples/alpaca_lora/model")},
                              {"dataset_name", scratch_.write("rows.jsonl", R"({"text": "one <tool> two"})")},
                              {"add_tokens", "<tool>"}});
  await_step(id, 1);
  service_.reset();
  EXPECT_TRUE(fs::is_empty(temporary.path()));
  serve();
  await_step(id, 1, 2);
  steer("cancel", id);
  await_state(id, "cancelled");
  EXPECT_FALSE(fs::exists(root_ / "out/.incomplete-export"));
}

TEST_F(Service, AJobKilledWhilePublishingSucceeds) {
  serve();
  const int64_t id = submit("out");
  await_state(id, "succeeded");
  const std::string history = read_file(root_ / "out/trainer_state.json");
  const Tensors weights = read_tensors(root_ / "out");
  forget_the_end(id);
  serve();
  EXPECT_EQ(await_state(id, "succeeded")["result"]["steps"], 2);
  EXPECT_EQ(read_file(root_ / "out/trainer_state.json"), history);

  forget_the_end(id);
  fs::create_directory(root_ / "out/trained-model");
  fs::rename(root_ / "out/config.json", root_ / "out/trained-model/config.json");
  serve();
  await_state(id, "succeeded");
  EXPECT_TRUE(exists(root_ / "out/config.json"));
  EXPECT_EQ(read_tensors(root_ / "out"), weights);
}

TEST_F(Service, AFreshJobNeverAdoptsAnothersCheckpoints) {
  serve({{"slots", "1"}});
  const int64_t first = submit("out", endless_);
  await_step(first, 3);
  steer("pause", first);
  await_state(first, "paused");
  fs::create_directory_symlink("out", root_ / "alias");
  EXPECT_EQ(code_in(reply_to("submit", {{"job", job("alias")}})), "conflict");
  steer("cancel", first);

  const int64_t second = ask("submit", {{"job", job("out")}})["job_id"];
  EXPECT_TRUE(
      mentions(await_state(second, "failed")["error"].get<std::string>(), {"already holds checkpoint-"}));
  const int64_t third =
      ask("submit",
          {{"job", job("out", endless_ | Flags{{"overwrite_output_dir", "true"}, {"seed", "5"}})}})["job_id"];
  const int64_t step = await_step(third, 1)["step"];
  serve();
  await(third, [&](const Json& now) {
    return now["runs"] == 2 && !now["ranks"].empty() && now["ranks"][0]["state"] == "training";
  });
  await_step(third, step, 2);
  EXPECT_THAT(log_of(third), testing::Not(testing::HasSubstr("Resuming")));
}

TEST_F(Service, QueuedAndStartingJobsCanBeSteeredAndTheQueueIsBounded) {
  serve({{"slots", "1"}, {"max_queued", "3"}});
  const int64_t starting = submit("a", endless_);
  const int64_t second = submit("b");
  const int64_t third = submit("c");
  EXPECT_EQ(code_in(reply_to("submit", {{"job", job("d")}})), "busy");
  EXPECT_EQ(ask("pause", {{"job_id", second}})["state"], "paused");
  EXPECT_EQ(ask("cancel", {{"job_id", third}})["state"], "cancelled");
  EXPECT_EQ(ask("pause", {{"job_id", starting}})["stopping"], "pause");
  await_state(starting, "paused");
  EXPECT_EQ(ask("info")["service"]["jobs"]["paused"], 2);

  const Json page = ask("list", {{"limit", 2}});
  EXPECT_EQ(page["jobs"].at(0)["job_id"], third);
  const Json rest = ask("list", {{"before", page["next"]}, {"limit", 1}});
  EXPECT_EQ(rest["jobs"].at(0)["job_id"], starting);
  EXPECT_TRUE(rest["next"].is_null());
  EXPECT_EQ(ask("list", {{"states", Json::array({"paused", "failed"})}})["jobs"].size(), 2);

  const Json cursor = ask("events", {{"tail", 0}})["cursor"];
  std::future<Json> held = std::async(std::launch::async, [&] {
    return ServiceClient(service_endpoint_in(state_))
        .ask({{"op", "events"}, {"after", cursor}, {"wait", 60}});
  });
  steer("resume", second);
  EXPECT_EQ(held.get()["events"].at(0)["state"], "queued");
  await_state(second, "succeeded");
  EXPECT_EQ(status(third)["runs"], 0);
}

TEST_F(Service, ASlowCheckHoldsUpNoOtherRequest) {
  serve();
  fs::copy(fixture("models/llama"), root_ / "slow");
  // Opening a leased file waits for the lease's holder, who hears of it by this signal.
  std::optional<File> lease(std::in_place, root_ / "slow/config.json", File::Mode::read);
  ::fcntl(lease->descriptor(), F_SETSIG, SIGURG);
  if (::fcntl(lease->descriptor(), F_SETLEASE, F_WRLCK) != 0)
    GTEST_SKIP() << "no leases here: " << system_reason();
  std::future<Json> slow = std::async(std::launch::async, [&] {
    return ServiceClient(service_endpoint_in(state_))
        .ask({{"op", "submit"}, {"job", job("late", {{"model_name_or_path", root_ / "slow"}})}});
  });
  while (::fcntl(lease->descriptor(), F_GETLEASE) == F_WRLCK)
    ASSERT_EQ(slow.wait_for(std::chrono::milliseconds(2)), std::future_status::timeout);
  EXPECT_EQ(submit("quick"), 1);
  lease.reset();
  EXPECT_EQ(slow.get()["job_id"], 2);
}

TEST_F(Service, AFullDiskRefusesChangesAndLosesNothing) {
  serve({{"slots", "1"}});
  const int64_t running = submit("long", endless_ | Flags{{"max_restarts", "0"}});
  const pid_t rank = await_step(running, 1)["ranks"].at(0)["pid"];
  fail_writes(service_->id());
  EXPECT_EQ(code_in(reply_to("submit", {{"request_id", "next"}, {"job", job("next")}})), "unavailable");
  EXPECT_EQ(steer("cancel", running), "unavailable");
  ::kill(rank, SIGKILL);
  while (!service_->children().empty()) ASSERT_EQ(status(running)["state"], "running");
  fail_writes(service_->id(), false);
  EXPECT_TRUE(mentions(await_state(running, "failed")["error"].get<std::string>(), {"SIGKILL"}));
  await_state(submit("next"), "succeeded");
  EXPECT_EQ(ask("list")["jobs"].size(), 2);
}

}  // namespace
}  // namespace troupe::test
