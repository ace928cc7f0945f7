#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <algorithm>

#include "actors/service/scheduling/job_life.hpp"
#include "actors/service/scheduling/slots.hpp"

namespace troupe::service {
namespace {

using Way = message::Steer::Way;

int64_t any(int64_t low, int64_t high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); }

TEST(Slots, GiveAJobItsGpusAndItsShareOfTheCores) {
  const auto visible = [](const Slots& slots, const std::vector<int64_t>& taken, const std::string& own) {
    return slots.environment_for(taken, Environment({{"CUDA_VISIBLE_DEVICES", own}}))
        .get("CUDA_VISIBLE_DEVICES");
  };
  EXPECT_EQ(visible(Slots(0, 4, 16), {1, 3}, ""), "1,3");
  EXPECT_EQ(visible(Slots(0, 3, 16), {0, 2}, "5,GPU-ab,7"), "5,7");
  EXPECT_EQ(visible(Slots(0, 4, 16), {2, 3, 0}, ""), "2,3,0");
  EXPECT_EQ(visible(Slots(4, 2, 16), {1, 3}, ""), "1");
  EXPECT_EQ(visible(Slots(4, 0, 16), {1}, ""), std::nullopt);
  EXPECT_EQ(Slots(0, 0, 16).count(), 16);
  EXPECT_EQ(Slots(4, 0, 16).threads_each(), 4);
  EXPECT_EQ(Slots(4, 0, 2).threads_each(), 1);
  EXPECT_EQ(Slots(4, 0, 2).default_ranks(), 1);
  EXPECT_EQ(Slots(2, 8, 2).default_ranks(), 2);
}

TEST(Slots, GiveTheBaseEveryCoreUnlessTheOperatorKeepsSome) {
  const auto held_and_threads = [](const Slots& slots) {
    return std::pair<int, int>(slots.held_by_base(), slots.base()->threads.value_or(0));
  };
  EXPECT_EQ(held_and_threads(Slots(0, 0, 16, BaseNeeds{"m", 2})), std::pair(16, 8));
  EXPECT_EQ(held_and_threads(Slots(0, 0, 16, BaseNeeds{"m", 2, 3})), std::pair(6, 3));
  EXPECT_EQ(held_and_threads(Slots(4, 0, 16, BaseNeeds{"m", 2})), std::pair(2, 4));
  EXPECT_EQ(held_and_threads(Slots(0, 4, 16, BaseNeeds{"m", 1})), std::pair(1, 4));
  EXPECT_EQ(Slots(0, 4, 16, BaseNeeds{"m", 1}).default_ranks(), 3);
}

RC_GTEST_PROP(Slots, AreSharedOutBetweenTheBaseAndTheJobs, ()) {
  const int64_t count = any(0, 8);
  const int64_t gpus = any(0, 4);
  const int64_t cores = any(1, 16);
  BaseNeeds base{"m", any(1, 8)};
  if (any(0, 1) == 1) base.threads = any(1, 20);
  if (count > 0 && count < base.ranks) {
    RC_ASSERT_THROWS(Slots(count, gpus, cores, base));
    return;
  }
  const Slots slots(count, gpus, cores, base);
  RC_ASSERT(slots.held_by_base() >= base.ranks);
  RC_ASSERT(slots.for_jobs() >= 0);
  RC_ASSERT(slots.default_ranks() <= std::max<int64_t>(slots.for_jobs(), 1));
  RC_ASSERT(slots.base()->threads.value_or(0) >= 1);
  // Unless the operator asks for more, there is a core for every thread.
  if (!base.threads && slots.count() <= cores)
    RC_ASSERT(base.ranks * slots.base()->threads.value_or(0) + slots.for_jobs() * slots.threads_each() <=
              cores);
}

RC_GTEST_PROP(JobLife, TheLastAcceptedWishHoldsHoweverTheRunEnds, ()) {
  JobRecord job;
  begin_run(job);
  JobState wanted = JobState::queued;
  for (int64_t turns = any(0, 5); turns > 0; --turns) {
    const Way way = *rc::gen::element(Way::cancel, Way::pause, Way::resume);
    if (wanted == JobState::cancelled && way != Way::cancel) {
      RC_ASSERT_THROWS_AS(steer(job, way), Refusal);
      continue;
    }
    steer(job, way);
    RC_ASSERT(!steer(job, way));
    RC_ASSERT(job.state == JobState::running);
    wanted = way == Way::cancel  ? JobState::cancelled
             : way == Way::pause ? JobState::paused
                                 : JobState::queued;
  }
  if (job.stopping == Stopping::no || any(0, 1) == 0) {
    recover(job);
  } else {
    end_run(job, {*rc::gen::element(RunOutcome::Kind::stopped, RunOutcome::Kind::failed)});
  }
  RC_ASSERT(job.state == wanted && job.stopping == Stopping::no);
  RC_ASSERT(job.finished_at.has_value() == is_final(wanted));
}

TEST(JobLife, AJobThatKeepsKillingTheServiceFails) {
  JobRecord job;
  for (int death = 0; death < 10; ++death) {
    EXPECT_EQ(job.state, JobState::queued);
    begin_run(job);
    recover(job);
  }
  EXPECT_EQ(job.state, JobState::failed);
  EXPECT_THAT(job.error.value(), testing::HasSubstr("died 10 times"));
}

}  // namespace
}  // namespace troupe::service
