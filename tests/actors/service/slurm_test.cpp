// The Slurm executor's texts and decisions, without Slurm. tests/slurm runs it on a cluster.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "actors/service/slurm/followed_run.hpp"
#include "core/partition.hpp"
#include "tests/support/files.hpp"

namespace troupe::service::slurm {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Verdict = RunOutcome::Kind;

TEST(SlurmText, ReadsOnlyItsOwnJobsFromTheQueue) {
  const std::vector<QueueEntry> entries = read_queue(
      "squeue: a warning\n9|mine-2-1|PENDING|1||ReqNodeNotAvail, UnavailableNodes:n[1-2]\n"
      "3_[1-4]|an|array\nof theirs|RUNNING|1|n1|None\n7|mine-1-1|RUNNING|2|n[1,3]|None\n",
      "mine-");
  ASSERT_EQ(entries.size(), 2U);
  EXPECT_EQ(std::tuple(entries[0].id, entries[0].name, entries[0].nodes, entries[0].node_list),
            std::tuple(7, "mine-1-1", 2, "n[1,3]"));
  EXPECT_EQ(entries[1].reason, "ReqNodeNotAvail, UnavailableNodes:n[1-2]");
  EXPECT_THROW(read_queue("7|mine-1-1|RUNN", "mine-"), InputError);
}

TEST(SlurmText, ReadsAddressesAndStartTimes) {
  const NodeAddress own = read_address("a|ib-a\na|ib-a\nb|ib-b\nc|ib-a\n", "a");
  EXPECT_EQ(std::pair(own.address, own.nodes), std::pair(std::string("ib-a"), int64_t{2}));
  EXPECT_THROW(read_address("b|ib-b\n", "a"), InputError);
  EXPECT_EQ(read_start_time("sbatch: Job 4 to start at 1700000000 using 1 processors"), 1'700'000'000);
  EXPECT_EQ(read_start_time("sbatch: Job 4 to start at 2023-11-14T22:13:20 using"), std::nullopt);
  EXPECT_EQ(read_start_time("allocation failure"), std::nullopt);
}

TEST(SlurmText, AsksForGpusAndARangeOfNodes) {
  const SlurmOptions options{.account = "a b", .minutes = 8, .gpus_per_node = 4, .arg = {"--mem=0"}};
  EXPECT_THAT(
      sbatch_arguments(options, shape_for(options, 12, 5, 3, true)),
      ElementsAre("--requeue", "--mem=0", "--account=a b", "--time=8", "--signal=B:USR1@120", "--nodes=2-3",
                  "--cpus-per-task=12", "--gpus-per-node=4", "--no-kill", "--export=ALL"));
  EXPECT_NO_THROW(check_options(options));
  for (const char* word : {"--nodes=2", "-N2", "script.sh", "--wrap=true"})
    EXPECT_THROW(check_options({.arg = {word}}), InputError) << word;
  EXPECT_THROW(check_options({.minutes = 1, .save_seconds = 60}), InputError);
}

TEST(SlurmText, EveryShapeHoldsItsRanksAndLeavesNoNodeEmpty) {
  for (int64_t most = 1; most <= 8; ++most) {
    for (int64_t ranks = 1; ranks <= 40; ++ranks) {
      const Shape fixed = shape_for({.ranks_per_node = most}, ranks, std::nullopt, 1, false);
      ASSERT_LE(fixed.ranks_per_node, most);
      ASSERT_EQ(fixed.nodes * fixed.ranks_per_node, ranks);
      ASSERT_EQ(fixed.fewest_nodes, fixed.nodes);
      for (int64_t fewest = 1; fewest <= ranks; ++fewest) {
        const Shape shape = shape_for({.ranks_per_node = most}, ranks, fewest, 1, false);
        ASSERT_LE(shape.ranks_per_node, most);
        ASSERT_EQ(ceil_div(ranks, shape.ranks_per_node), shape.nodes);
        ASSERT_EQ(ceil_div(fewest, shape.ranks_per_node), shape.fewest_nodes);
      }
    }
  }
}

// The test plays the scheduler, squeue and the batch job.
class SlurmRun : public testing::Test {
 protected:
  static constexpr int64_t slurm_job = 7;

  void SetUp() override { open(true); }

  void open(bool is_new) {
    const auto ignore = [](const auto&, std::chrono::milliseconds) {};
    run_.emplace(
        options_, folder_, JobFile{.record = record_, .shape = shape_for(options_, 2, 1, 1, false)}, is_new,
        FollowerListener(ignore, ignore, ignore, [this](const message::RunEnded& ended, auto /*delay*/) {
          outcome_ = ended.outcome;
        }));
    run_->follow(now_);
  }

  // An empty state stands for a job that Slurm does not list.
  std::vector<int64_t> poll(const std::string& state, int64_t nodes = 2) {
    now_ += 10s;
    std::vector<QueueEntry> entries;
    if (!state.empty()) entries.push_back({slurm_job, state, nodes, "n1", "Resources"});
    std::vector<int64_t> unwanted = run_->hear_squeue(entries, now_);
    run_->follow(now_);
    return unwanted;
  }

  void report(std::optional<RunOutcome> outcome = {}) {
    ASSERT_EQ(folder_.claim(slurm_job), slurm_job);
    ++status_.beat;
    ++status_.progress.step;
    status_.progress.ranks.resize(2);
    status_.outcome = std::move(outcome);
    folder_.write(status_);
    run_->follow(now_);
  }

  Progress progress() { return run_->take_events(events_); }
  RunOutcome outcome() const { return outcome_.value_or(RunOutcome{Verdict::succeeded, "it has not ended"}); }

  const test::Scratch scratch_;
  const SlurmOptions options_{.regrow_seconds = 15};
  const RunFolder folder_{scratch_ / "1-1"};
  JobRecord record_{.id = 1, .state = JobState::running, .runs = 1, .progress = {.pending = "handed over"}};
  Clock::time_point now_;
  Status status_;
  std::vector<JobEvent> events_;
  std::optional<RunOutcome> outcome_;
  std::optional<FollowedRun> run_;
};

TEST_F(SlurmRun, MapsEachEndThatTheJobDidNotChoose) {
  for (const auto& [state, kind] : std::map<std::string, Verdict>{{"CANCELLED", Verdict::failed},
                                                                  {"DEADLINE", Verdict::failed},
                                                                  {"PREEMPTED", Verdict::interrupted},
                                                                  {"TIMEOUT", Verdict::interrupted},
                                                                  {"NODE_FAIL", Verdict::interrupted},
                                                                  {"OUT_OF_MEMORY", Verdict::interrupted},
                                                                  {"FAILED", Verdict::interrupted},
                                                                  {"", Verdict::interrupted}}) {
    std::filesystem::remove_all(folder_.path());
    outcome_.reset();
    open(true);
    report();
    poll(state);
    ASSERT_FALSE(outcome_) << state;
    poll(state);
    EXPECT_EQ(outcome().kind, kind) << state;
    EXPECT_FALSE(folder_.orders().saving) << state;
  }
}

TEST_F(SlurmRun, BelievesTheJobsOwnEndWithoutSlurm) {
  report(RunOutcome{Verdict::short_of_ranks, "too few", 3});
  EXPECT_EQ(std::tuple(outcome().kind, outcome().error, outcome().ranks_needed),
            std::tuple(Verdict::short_of_ranks, "too few", 3));
}

TEST_F(SlurmRun, FollowsARequeuedJob) {
  report(RunOutcome{Verdict::interrupted});
  for (const char* state : {"COMPLETING", "COMPLETING", "PENDING", "PENDING"})
    EXPECT_THAT(poll(state), IsEmpty());
  EXPECT_EQ(progress().pending, "Slurm job 7 is PENDING (Resources)");
  report();
  EXPECT_EQ(progress().pending, std::nullopt);
  EXPECT_FALSE(outcome_);
}

TEST_F(SlurmRun, NamesTheFolderIfTheJobNeverStarted) {
  poll("FAILED");
  poll("FAILED");
  EXPECT_EQ(outcome().kind, Verdict::failed);
  EXPECT_THAT(outcome().error, HasSubstr("slurm_dir"));
}

TEST_F(SlurmRun, IsQueuedAgainIfItsFolderIsRemoved) {
  report();
  std::filesystem::remove_all(folder_.path());
  run_->follow(now_);
  EXPECT_EQ(outcome().kind, Verdict::interrupted);
}

TEST_F(SlurmRun, AStoppedRunCanNoLongerStart) {
  run_->stop(true);
  run_->follow(now_);
  EXPECT_EQ(outcome().kind, Verdict::stopped);
  EXPECT_EQ(folder_.claim(slurm_job), RunFolder::nobody);
}

TEST_F(SlurmRun, SubmitsAgainOnlyWhatSlurmNeverHad) {
  open(false);
  EXPECT_FALSE(run_->needs_submitting());
  poll("");
  EXPECT_TRUE(run_->needs_submitting());
  poll("PENDING");
  open(false);
  poll("");
  EXPECT_FALSE(run_->needs_submitting());
}

TEST_F(SlurmRun, WaitsOutPassingRefusalsOnly) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    run_->hear_sbatch({false, "sbatch: error: QOSMaxSubmitJobPerUserLimit"});
    poll("");
    ASSERT_TRUE(run_->needs_submitting());
  }
  while (run_->needs_submitting()) {
    run_->hear_sbatch({false, "sbatch: error: Invalid account"});
    poll("");
  }
  EXPECT_EQ(outcome().kind, Verdict::refused);
  EXPECT_THAT(outcome().error, HasSubstr("Invalid account"));
}

TEST_F(SlurmRun, CancelsASilentJobAndThenQueuesIt) {
  report();
  for (int silent = 0; silent < 30; ++silent) ASSERT_THAT(poll("SUSPENDED"), IsEmpty());
  report();
  for (int silent = 0; silent < 12; ++silent) ASSERT_THAT(poll("RUNNING"), IsEmpty());
  poll("RUNNING");
  EXPECT_THAT(poll("RUNNING"), ElementsAre(slurm_job));
  poll("CANCELLED");
  poll("CANCELLED");
  EXPECT_EQ(outcome().kind, Verdict::interrupted);
}

TEST_F(SlurmRun, MovesToGrowOnlyWhenANodeIsFree) {
  for (int step = 0; step < 4; ++step) {
    report();
    poll("RUNNING");
    ASSERT_EQ(run_->take_question(), std::nullopt);
  }
  poll("RUNNING", 1);
  poll("RUNNING", 1);
  EXPECT_EQ(run_->take_question(), "n1");
  EXPECT_FALSE(folder_.orders().stop);
  run_->hear_of_free_node();
  run_->follow(now_);
  EXPECT_EQ(folder_.orders().outcome().kind, Verdict::interrupted);
  EXPECT_TRUE(folder_.orders().saving);
}

TEST_F(SlurmRun, PassesEachEventOnOnceWhereverTheServiceDies) {
  std::mt19937 chance(1);
  int64_t written = 0;
  for (int round = 0; round < 60; ++round) {
    std::vector<JobEvent> more;
    while (chance() % 3 != 0) more.push_back(JobEvent::of("step", ++written, {{"text", "a\nb"}}));
    status_.event_bytes = folder_.write_events(status_.event_bytes, more);
    folder_.write_events(status_.event_bytes, {JobEvent::of("log", -1, "no status counts this")});
    report();
    if (chance() % 2 == 0) record_.progress = progress();
    if (chance() % 2 == 0) open(false);
  }
  progress();
  ASSERT_EQ(std::ssize(events_), written);
  for (int64_t step = 1; step <= written; ++step) ASSERT_EQ(events_[step - 1].step, step);
}

}  // namespace
}  // namespace troupe::service::slurm
