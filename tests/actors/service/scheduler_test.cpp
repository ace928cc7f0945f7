// The scheduler and a query handler, with the test in the place of the sockets, the checker and the runs.
#include "actors/service/scheduling/scheduler.hpp"

#include <gmock/gmock.h>
#include <spdlog/logger.h>

#include <nlohmann/json.hpp>

#include "actors/service/requests/query_handler.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::service {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Kind = RunOutcome::Kind;
using Key = std::optional<std::string>;

struct RunOrders {
  std::vector<int64_t> slots;
  GivenSettings settings;
  int64_t resizes = 0;
  bool is_stopped = false;
  bool is_taken_over = false;
  Progress progress;
};

class RecordingRun final : public Run {
 public:
  explicit RecordingRun(RunOrders& orders) : orders_(orders) {}

  void stop(bool /*saving*/) override { orders_.is_stopped = true; }
  void finish(int64_t /*step*/) override { orders_.is_stopped = true; }
  void resize(int64_t number, const std::vector<int64_t>& slots) override {
    orders_.resizes = number;
    orders_.slots = slots;
  }
  Progress take_events(std::vector<JobEvent>& /*events*/) override { return orders_.progress; }

 private:
  RunOrders& orders_;
};

struct RecordingExecutor final : Executor {
  std::unique_ptr<Run> start(const JobRecord& job, GivenSettings settings,
                             const std::vector<int64_t>& slots) override {
    return std::make_unique<RecordingRun>(
        runs[job.id] = {.slots = slots, .settings = std::move(settings), .progress = job.progress});
  }
  bool outlasts_service() const override { return is_cluster; }
  std::unique_ptr<Run> take_over(const JobRecord& job, const GivenSettings& settings,
                                 const std::vector<int64_t>& slots) override {
    std::unique_ptr<Run> run = start(job, settings, slots);
    runs[job.id].is_taken_over = true;
    return run;
  }

  bool is_cluster = false;
  std::map<int64_t, RunOrders> runs;
};

struct LastReply final : RequestSockets {
  const std::string& tcp_endpoint() const override { return endpoint; }
  void start(Receiver /*receiver*/) override {}
  void stop() override {}
  void reply(const Caller& /*caller*/, std::string frame) override { json = Json::from_msgpack(frame); }

  std::string endpoint;
  Json json;
};

template <class Receiver, class... Messages>
void route(Address<Messages...>& address, const Receiver& receive) {
  address = Address<Messages...>(
      [receive](const Messages& message, std::chrono::milliseconds) { receive(message); }...);
}

class Scheduling : public testing::Test {
 protected:
  Scheduling() {
    route(to_scheduler_, [](const auto&) {});
    route(to_queries_, [this](const auto& message) { queries_->on(message); });
    route(to_checkers_[0], [this](const message::Check& check) { checked_ = check.submit; });
  }

  void serve(const Slots& slots, const Quotas& quotas = {}) {
    scheduler_.reset();
    host_.emplace(JobHost{.slots = slots, .quotas = quotas, .gpu_ids = {"GPU-a", "GPU-b", "GPU-c", "GPU-d"}});
    queries_.emplace(folder_.database(), ServiceFacts{"", 0, slots}, responder_, to_queries_);
    scheduler_.emplace(
        folder_, store_, *host_, executor_, 100,
        Scheduler::Peers{to_scheduler_, to_checkers_, {&to_queries_, &to_queries_}, responder_, log_, [this] {
                           is_shut_down_ = true;
                         }});
    scheduler_->on(message::Start{});
  }

  static Asker asker(const Key& key) { return {.caller = {.key_name = key}}; }

  // Returns 0 if it is refused.
  int64_t submit(int64_t fewest, int64_t most, int64_t priority = 0, const Key& key = {}) {
    checked_.reset();
    scheduler_->on(message::Submit{.asker = asker(key)});
    if (!checked_) return 0;
    const JobRecord job{.owner = key,
                        .priority = priority,
                        .slots = most,
                        .min_slots = fewest < most ? std::optional(fewest) : std::nullopt,
                        .output_dir = std::to_string(++submissions_)};
    scheduler_->on(message::Checked{0, *checked_, CheckedSubmission{{{job, {}}}}});
    return sockets_.json.value("job_id", 0);
  }

  std::string refusal() const {
    return sockets_.json.at("ok") == true ? "" : sockets_.json.at("error").dump();
  }

  std::string resize(int64_t slots, const Key& key = {}) {
    scheduler_->on(message::ResizeService{asker(key), slots});
    return refusal();
  }

  Json status(int64_t id, const Key& key = {}) {
    queries_->on(message::Status{asker(key), id});
    return sockets_.json.at("job");
  }

  std::string waiting(int64_t id, const Key& key = {}) { return status(id, key).at("waiting"); }

  Json info(const Key& key = {}) {
    queries_->on(message::Info{asker(key)});
    return sockets_.json.at("service");
  }

  RunOrders& run(int64_t id) { return executor_.runs.at(id); }
  void confirm(int64_t id) { scheduler_->on(message::RunResized{id, run(id).resizes}); }
  void end(int64_t id, const RunOutcome& outcome = {Kind::failed}) {
    scheduler_->on(message::RunEnded{id, outcome});
  }

  test::Scratch scratch_;
  StateFolder folder_{scratch_ / "state"};
  JobStore store_{folder_.database(), {}};
  spdlog::logger log_{"service"};
  LastReply sockets_;
  Responder responder_{sockets_};
  RecordingExecutor executor_;
  SchedulerAddress to_scheduler_;
  QueryHandlerAddress to_queries_;
  std::vector<CheckerAddress> to_checkers_{1};
  std::optional<message::Submit> checked_;
  int64_t submissions_ = 0;
  bool is_shut_down_ = false;
  std::optional<JobHost> host_;
  std::optional<QueryHandler> queries_;
  std::optional<Scheduler> scheduler_;
};

TEST_F(Scheduling, AnUrgentJobGetsAnElasticOnesSlotsOnlyOnceItHasLetGo) {
  serve(Slots(4, 0, 4));
  const int64_t other = submit(1, 1);
  const int64_t elastic = submit(1, 4);
  EXPECT_THAT(run(elastic).slots, ElementsAre(1, 2, 3));
  const int64_t urgent = submit(2, 2, 1);
  EXPECT_THAT(run(elastic).slots, ElementsAre(1));
  EXPECT_EQ(waiting(urgent), "other jobs are giving up slots for it");
  EXPECT_EQ(status(elastic)["slots_held"], 3);
  confirm(elastic);
  EXPECT_THAT(run(urgent).slots, ElementsAre(2, 3));
  EXPECT_EQ(status(elastic)["slots_held"], 1);
  EXPECT_FALSE(run(other).is_stopped || run(elastic).is_stopped);
  end(urgent);
  end(other);
  EXPECT_THAT(run(elastic).slots, ElementsAre(1, 2, 3, 0));
  EXPECT_EQ(info()["slots_used"], 4);
}

TEST_F(Scheduling, ResizingShrinksThenPreemptsAndDrains) {
  serve(Slots(4, 0, 8));
  const int64_t rigid = submit(2, 2);
  const int64_t elastic = submit(1, 2);
  EXPECT_EQ(resize(3), "");
  confirm(elastic);
  EXPECT_FALSE(run(rigid).is_stopped);
  EXPECT_EQ(info()["slots"], 3);
  EXPECT_EQ(info()["slots_used"], 3);
  resize(1);
  EXPECT_TRUE(run(rigid).is_stopped && !run(elastic).is_stopped);
  end(rigid, {Kind::stopped});
  EXPECT_EQ(waiting(rigid), "it needs 2 slots, and this service has 1");
  resize(0);
  end(elastic, {Kind::stopped});
  EXPECT_EQ(info()["slots_used"], 0);

  const int64_t wide = submit(4, 4);
  EXPECT_EQ(waiting(wide), "it needs 4 slots, and this service has 0");
  EXPECT_EQ(submit(5, 8), 0);
  EXPECT_THAT(refusal(), HasSubstr("min_processes 5"));
  EXPECT_EQ(run(rigid).settings.at("cpu_threads").text, "2");
  resize(8);
  EXPECT_EQ(info()["jobs"]["running"], 3);
  EXPECT_EQ(run(wide).settings.at("cpu_threads").text, "1");
  EXPECT_NE(submit(5, 8), 0);
}

TEST_F(Scheduling, RefusesABadResize) {
  serve(Slots(4, 0, 4, BaseNeeds{"m", 2}));
  EXPECT_THAT(resize(-1), HasSubstr("from 0 to 1024"));
  EXPECT_THAT(resize(INT64_MAX), HasSubstr("from 0 to 1024"));
  EXPECT_THAT(resize(1), HasSubstr("the base model m holds 2"));
  EXPECT_THAT(resize(3, "alice"), HasSubstr("forbidden"));
  EXPECT_EQ(info()["slots"], 4);
}

TEST_F(Scheduling, AFaultyGpuGoesToNoJobUntilTheNextResize) {
  serve(Slots(8, 4, 8));
  const int64_t elastic = submit(1, 4);
  const int64_t sharing = submit(2, 2);
  scheduler_->on(message::GpuLeftOut{elastic, "GPU-b", "it failed twice"});
  EXPECT_TRUE(run(sharing).is_stopped);
  end(sharing, {Kind::refused, "its GPU failed the self-check"});
  confirm(elastic);
  confirm(elastic);
  EXPECT_THAT(run(sharing).slots, ElementsAre(4, 6));
  EXPECT_THAT(run(elastic).slots, ElementsAre(0, 2, 3, 7));
  EXPECT_EQ(info()["gpus_left_out"].dump(), R"([{"gpu":"GPU-b","reason":"it failed twice"}])");
  EXPECT_THAT(waiting(submit(7, 7)), HasSubstr("2 are on a GPU that was left out"));
  const int64_t next = submit(1, 1, 0, "alice");
  resize(8);
  confirm(elastic);
  EXPECT_EQ(run(next).slots.size(), 1);
  EXPECT_TRUE(info()["gpus_left_out"].empty());
}

TEST_F(Scheduling, AJobThatNoLayoutFitsWaitsForWhatItNeeds) {
  serve(Slots(2, 0, 2));
  const int64_t id = submit(1, 4);
  end(id, {Kind::short_of_ranks, "too few", 3});
  serve(Slots(2, 0, 2));
  EXPECT_EQ(waiting(id),
            "no layout of it fits on fewer than 3 ranks; it needs 3 slots, and this service has 2");
  EXPECT_EQ(status(submit(1, 1))["state"], "running");
  resize(4);
  EXPECT_EQ(run(id).slots.size(), 3);
  end(id, {Kind::short_of_ranks, "too few", 5});
  EXPECT_EQ(status(id)["state"], "failed");
}

TEST_F(Scheduling, AJobFailsOnlyIfInterruptionsKeepItFromGettingFurther) {
  serve(Slots(1, 0, 1));
  const int64_t id = submit(1, 1);
  for (int64_t runs = 1; runs <= 25; ++runs) {
    ASSERT_EQ(status(id)["runs"], runs);
    run(id).progress.step = std::min<int64_t>(runs, 15);
    end(id, {Kind::interrupted, "its time was up"});
  }
  EXPECT_THAT(status(id)["error"].dump(), HasSubstr("beyond step 15; the last because its time was up"));
}

TEST_F(Scheduling, AKeysPriorityOrdersOnlyItsOwnJobsUnlessTheOperatorAllowsMore) {
  serve(Slots(2, 0, 2));
  const int64_t bobs = submit(1, 1, 0, "bob");
  const int64_t own = submit(1, 1, 0, "alice");
  const int64_t wide = submit(2, 2, 1000, "alice");
  EXPECT_FALSE(run(bobs).is_stopped || run(own).is_stopped);
  EXPECT_EQ(waiting(submit(2, 2, 0, "alice"), "alice"),
            fmt::format("job {} is ahead of it in the queue, and waits for slots", wide));
  submit(1, 1, 1001, "alice");
  EXPECT_TRUE(run(own).is_stopped && !run(bobs).is_stopped);
  serve(Slots(3, 0, 3), {.priority = 1});
  EXPECT_EQ(status(wide)["state"], "running");
  EXPECT_EQ(waiting(submit(1, 1, 0, "carol"), "carol"),
            "another client's job is ahead of it in the queue, and waits for slots");
}

TEST_F(Scheduling, QuotasBindEachKeyAndHoldUpNoOther) {
  serve(Slots(8, 8, 8), {.slots = 2, .queued_jobs = 2});
  EXPECT_EQ(submit(3, 3, 0, "alice"), 0);
  EXPECT_THAT(refusal(), HasSubstr("a key's quota is 2"));
  EXPECT_EQ(checked_.value().default_ranks, 2);
  const int64_t first = submit(1, 8, 0, "alice");
  EXPECT_EQ(run(first).slots.size(), 2);
  const int64_t second = submit(1, 1, 0, "alice");
  EXPECT_THAT(waiting(second, "alice"), HasSubstr("quota of 2 slots"));
  EXPECT_EQ(submit(1, 1, 0, "alice"), 0);
  EXPECT_THAT(refusal(), HasSubstr("this key has 2 unfinished jobs"));
  EXPECT_EQ(status(submit(2, 2, 0, "bob"))["state"], "running");
  EXPECT_EQ(status(submit(4, 4))["state"], "running");
  EXPECT_EQ(info("alice")["jobs"]["running"], 1);
  end(first);
  EXPECT_EQ(status(second)["state"], "running");
  submit(1, 1, 0, "alice");
  scheduler_->on(message::Retry{asker("alice"), first});
  EXPECT_THAT(refusal(), HasSubstr("this key has 2 unfinished jobs"));
}

TEST_F(Scheduling, AClustersJobsOutlastTheServiceAndLookQueuedWhilePending) {
  executor_.is_cluster = true;
  const Slots cluster = Slots::on_cluster(0, false, 1);
  serve(cluster);
  const int64_t id = submit(2000, 2000);
  run(id).progress.pending = "Slurm job 7 is pending";
  scheduler_->on(message::JobEvents{id});
  EXPECT_EQ(waiting(id), "Slurm job 7 is pending");
  EXPECT_EQ(info()["jobs"]["queued"], 1);
  EXPECT_TRUE(info()["slots"].is_null());
  scheduler_->on(message::Shutdown{});
  EXPECT_TRUE(is_shut_down_ && !run(id).is_stopped);

  executor_.is_cluster = false;
  EXPECT_TRUE(test::refuses([&] { serve(Slots(2, 0, 2)); }, {"job 1", "--executor slurm"}));
  executor_.is_cluster = true;
  serve(cluster);
  EXPECT_TRUE(run(id).is_taken_over);
  run(id).progress = {.ranks = {{.host = "node1", .slowdown = 2.5}}};
  scheduler_->on(message::JobEvents{id});
  const Json job = status(id);
  EXPECT_EQ(job["state"], "running");
  EXPECT_EQ(job["runs"], 1);
  EXPECT_EQ(job["ranks"].at(0)["host"], "node1");
  EXPECT_EQ(job["ranks"].at(0)["slowdown"], 2.5);
  EXPECT_EQ(info()["slots_used"], 2000);
}

TEST_F(Scheduling, ARecordFromBeforeElasticJobsOpens) {
  JobRecord job{.slots = 2, .state = JobState::running};
  job.progress.ranks = {{.pid = 7}};
  Json stored = Json::parse(job.stored());
  for (const char* field : {"min_slots", "slots_held", "slurm_job_id", "slots_needed", "on_cluster",
                            "furthest_step", "fruitless_runs", "pending", "executor_state"})
    ASSERT_EQ(stored.erase(field), 1);
  for (const char* field : {"host", "slowdown"}) ASSERT_EQ(stored["ranks"][0].erase(field), 1);
  EXPECT_EQ(JobRecord::from(stored.dump()).stored(), job.stored());
}

}  // namespace
}  // namespace troupe::service
