#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <algorithm>

#include "actors/service/job_life.hpp"
#include "actors/service/packing.hpp"
#include "actors/service/slots.hpp"

namespace troupe::service {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Phase = Claim::Phase;
using Way = message::Steer::Way;

bool is_ahead(const Claim& first, const Claim& second) {
  return first.priority != second.priority ? first.priority > second.priority : first.job_id < second.job_id;
}

// Plays the scheduler, and checks each of its moves.
struct Cluster {
  int64_t held(Phase phase) const {
    int64_t sum = 0;
    for (const Claim& claim : claims) sum += claim.phase == phase ? claim.slots : 0;
    return sum;
  }
  int64_t free() const { return slots - held(Phase::running) - held(Phase::leaving); }
  Claim& claim_of(int64_t id) { return *std::ranges::find(claims, id, &Claim::job_id); }

  const Claim* first_waiting() const {
    const Claim* first = nullptr;
    for (const Claim& claim : claims) {
      if (claim.phase == Phase::waiting && (first == nullptr || is_ahead(claim, *first))) first = &claim;
    }
    return first;
  }

  void schedule() {
    const Moves moves = pack(slots, claims);
    for (const int64_t id : moves.start) {
      RC_ASSERT(id == first_waiting()->job_id);
      claim_of(id).phase = Phase::running;
    }
    RC_ASSERT(free() >= 0);
    const Claim* next = first_waiting();
    RC_ASSERT((next == nullptr ? moves.preempt.empty() : next->slots > free()));
    if (next == nullptr) return;
    for (const int64_t id : moves.preempt) {
      RC_ASSERT(claim_of(id).phase == Phase::running && claim_of(id).priority < next->priority);
      claim_of(id).phase = Phase::leaving;
    }
    // Every victim is needed, and none is missing that would have helped.
    const int64_t room = free() + held(Phase::leaving);
    for (const int64_t id : moves.preempt)
      RC_ASSERT(room >= next->slots && room - claim_of(id).slots < next->slots);
    int64_t lesser = 0;
    for (const Claim& claim : claims)
      lesser += claim.phase == Phase::running && claim.priority < next->priority ? claim.slots : 0;
    RC_ASSERT(room >= next->slots || room + lesser < next->slots);
  }

  void submit(int64_t priority, int64_t size) {
    claims.push_back({++last_id, priority, size});
    schedule();
  }

  // One job that holds slots finishes, or goes back to the queue.
  void release_one() {
    std::vector<int64_t> active;
    for (const Claim& claim : claims) {
      if (claim.phase != Phase::waiting) active.push_back(claim.job_id);
    }
    if (active.empty()) return;
    const int64_t id = *rc::gen::elementOf(active);
    if (std::exchange(claim_of(id).phase, Phase::waiting) == Phase::running)
      std::erase_if(claims, [&](const Claim& claim) { return claim.job_id == id; });
    schedule();
  }

  int64_t slots = 0;
  std::vector<Claim> claims;
  int64_t last_id = 0;
};

int64_t any(int64_t low, int64_t high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); }

RC_GTEST_PROP(Packing, KeepsItsRulesAndEmptiesTheQueue, ()) {
  Cluster cluster{any(1, 8)};
  for (int64_t turns = any(1, 40); turns > 0; --turns) {
    cluster.submit(any(-1, 2), any(1, cluster.slots));
    if (any(0, 1) == 0) cluster.release_one();
  }
  for (int turns = 0; turns < 1000 && !cluster.claims.empty(); ++turns) cluster.release_one();
  RC_ASSERT(cluster.claims.empty());
}

RC_GTEST_PROP(Packing, SmallJobsThatKeepComingDoNotStarveALargeOne, ()) {
  Cluster cluster{any(2, 8)};
  const int64_t earlier = any(1, 12);
  for (int64_t job = 0; job < earlier; ++job) cluster.submit(0, 1);
  cluster.submit(0, cluster.slots);
  for (int64_t job = 0; job < earlier; ++job) {
    cluster.submit(0, 1);
    cluster.release_one();
  }
  RC_ASSERT(cluster.claim_of(earlier + 1).phase == Phase::running);
}

TEST(Packing, PreemptsTheLeastUrgentAndThenTheNewest) {
  const std::vector<Claim> claims{
      {1, 0, 1, Phase::running}, {2, 0, 1, Phase::running}, {3, -1, 1, Phase::running}, {4, 5, 2}};
  EXPECT_THAT(pack(3, claims).preempt, ElementsAre(2, 3));
  EXPECT_THAT(pack(3, claims).start, IsEmpty());
}

TEST(Slots, GiveAJobItsGpusAndItsShareOfTheCores) {
  const auto visible = [](const Slots& slots, const std::vector<int64_t>& taken, const std::string& own) {
    return slots.environment_for(taken, Environment({{"CUDA_VISIBLE_DEVICES", own}}))
        .get("CUDA_VISIBLE_DEVICES");
  };
  EXPECT_EQ(visible(Slots(0, 4, 16), {1, 3}, ""), "1,3");
  EXPECT_EQ(visible(Slots(0, 3, 16), {0, 2}, "5,GPU-ab,7"), "5,7");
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
