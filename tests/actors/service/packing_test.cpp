#include "actors/service/scheduling/packing.hpp"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <algorithm>

#include "actors/service/scheduling/holding.hpp"

namespace troupe::service {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Phase = Claim::Phase;

int64_t between(int64_t low, int64_t high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); }

bool may_preempt(const Claim& urgent, const Claim& other) {
  return other.priority < urgent.priority ||
         (other.client == urgent.client && other.own_priority < urgent.own_priority);
}

// Plays the scheduler and the runs, and checks the rules that hold for every move.
struct Cluster {
  Claim& claim_of(int64_t id) { return *std::ranges::find(claims, id, &Claim::job_id); }
  bool runs(int64_t id) { return claim_of(id).phase == Phase::running; }
  bool can_run(const Claim& claim) const { return claim.fewest <= std::min(slots, claim.quota); }

  int64_t held(const std::optional<std::string>& client = {}) const {
    int64_t sum = 0;
    for (const Claim& claim : claims)
      sum += !client || claim.client == client ? claim.slots + claim.releasing : 0;
    return sum;
  }

  int64_t add(const std::string& client, int64_t priority, int64_t fewest, int64_t most) {
    claims.push_back({++last_id, client, std::min(priority, highest), priority, fewest, most, quota});
    return last_id;
  }

  void give(const Share& share) {
    Claim& claim = claim_of(share.job_id);
    RC_ASSERT(share.slots >= claim.fewest && share.slots <= claim.most && share.slots > claim.slots);
    claim.phase = Phase::running;
    claim.slots = share.slots;
    RC_ASSERT(held() <= slots && held(claim.client) <= quota);
  }

  // Returns whether there was a move.
  bool schedule() {
    const Moves moves = pack(slots, claims, turns);
    int64_t fewest = 0;
    for (const Claim& claim : claims)
      fewest += claim.phase == Phase::running || turns.promised.contains(claim.job_id) ? claim.fewest : 0;
    turns = moves.turns;
    for (const int64_t id : moves.preempt) {
      RC_ASSERT(runs(id));
      RC_ASSERT(fewest > slots || std::ranges::any_of(claims, [&](const Claim& urgent) {
                  return urgent.phase == Phase::waiting && may_preempt(urgent, claim_of(id));
                }));
      claim_of(id).phase = Phase::leaving;
    }
    for (const Share& share : moves.shrink) {
      Claim& claim = claim_of(share.job_id);
      RC_ASSERT(runs(share.job_id) && share.slots >= claim.fewest && share.slots < claim.slots);
      claim.releasing += std::exchange(claim.slots, share.slots) - share.slots;
    }
    for (const Share& share : moves.start) {
      RC_ASSERT(claim_of(share.job_id).phase == Phase::waiting);
      give(share);
      starts.push_back(share.job_id);
    }
    for (const Share& share : moves.grow) {
      RC_ASSERT(runs(share.job_id));
      give(share);
    }
    preemptions += std::ssize(moves.preempt);
    return moves.preempt.size() + moves.shrink.size() + moves.start.size() + moves.grow.size() > 0;
  }

  static void obey(Claim& claim) {
    claim.releasing = 0;
    if (claim.phase != Phase::leaving) return;
    claim.phase = Phase::waiting;
    claim.slots = 0;
  }

  void settle() {
    for (int round = 0;; ++round) {
      RC_ASSERT(round < 20);
      for (Claim& claim : claims) obey(claim);
      if (!schedule()) break;
    }
    RC_ASSERT(held() <= slots && turns.promised.empty());
    RC_ASSERT(!schedule());
  }

  void finish(int64_t id) {
    std::erase_if(claims, [&](const Claim& claim) { return claim.job_id == id; });
  }

  // Returns false if no job runs.
  bool finish_any() {
    std::vector<int64_t> running;
    for (const Claim& claim : claims) {
      if (claim.phase == Phase::running) running.push_back(claim.job_id);
    }
    if (!running.empty()) finish(*rc::gen::elementOf(running));
    return !running.empty();
  }

  void add_any(int64_t lowest_priority) {
    const int64_t fewest = between(1, 4);
    add(std::to_string(between(1, 3)), between(lowest_priority, 2), fewest,
        fewest + between(0, 1) * between(0, 6));
  }

  int64_t slots = 0;
  int64_t quota = INT64_MAX;
  int64_t highest = INT64_MAX;  // Of the priorities that count between clients.
  std::vector<Claim> claims;
  Turns turns;
  int64_t last_id = 0;
  std::vector<int64_t> starts;
  int64_t preemptions = 0;
};

// Runs obey late and in any order, while jobs come and go and the slots change.
Cluster cluster_with_a_past() {
  Cluster cluster{between(1, 10), between(0, 1) == 0 ? INT64_MAX : between(1, 6), between(0, 2)};
  for (int64_t events = between(1, 60); events > 0; --events) {
    const int64_t kind = between(0, 9);
    if (kind < 4) cluster.add_any(-1);
    if (kind == 4) cluster.finish_any();
    if (kind == 5) cluster.slots = between(0, 10);
    if (kind > 5 && !cluster.claims.empty())
      Cluster::obey(cluster.claims[between(0, std::ssize(cluster.claims) - 1)]);
    cluster.schedule();
  }
  return cluster;
}

RC_GTEST_PROP(Packing, ComesToRestAndEmptiesTheQueue, ()) {
  Cluster cluster = cluster_with_a_past();
  do {
    cluster.settle();
    for (const Claim& claim : cluster.claims) {
      const bool could_grow = claim.phase == Phase::running && claim.slots < claim.most &&
                              cluster.held(claim.client) < claim.quota;
      RC_ASSERT(!could_grow || cluster.held() == cluster.slots);
    }
  } while (cluster.finish_any());
  for (const Claim& claim : cluster.claims) RC_ASSERT(!cluster.can_run(claim));
}

RC_GTEST_PROP(Packing, ASmallerServicePreemptsOnlyWhatShrinkingCannotFree, ()) {
  Cluster cluster = cluster_with_a_past();
  cluster.settle();
  std::erase_if(cluster.claims, [](const Claim& claim) { return claim.phase == Phase::waiting; });
  cluster.slots = between(0, cluster.slots);
  cluster.schedule();
  int64_t kept = 0;
  for (const Claim& claim : cluster.claims) kept += claim.phase == Phase::running ? claim.fewest : 0;
  for (const Claim& claim : cluster.claims)
    RC_ASSERT(claim.phase == Phase::running || kept + claim.fewest > cluster.slots);
  cluster.settle();
}

RC_GTEST_PROP(Packing, AnUrgentJobPreemptsOnlyWhatShrinkingCannotFree, ()) {
  Cluster cluster = cluster_with_a_past();
  cluster.settle();
  std::erase_if(cluster.claims, [](const Claim& claim) { return claim.phase == Phase::waiting; });
  cluster.slots = std::max<int64_t>(cluster.slots, 1);
  cluster.highest = INT64_MAX;
  int64_t kept = between(1, std::min(cluster.slots, cluster.quota));
  const int64_t urgent = cluster.add("urgent", 9, kept, kept + between(0, 3));
  cluster.schedule();
  for (const Claim& claim : cluster.claims)
    kept += claim.phase == Phase::running && claim.job_id != urgent ? claim.fewest : 0;
  for (const Claim& claim : cluster.claims)
    RC_ASSERT(claim.phase != Phase::leaving || kept + claim.fewest > cluster.slots);
  cluster.settle();
  RC_ASSERT(cluster.runs(urgent));
}

RC_GTEST_PROP(Packing, StartsAClientsJobsByPriorityAndThenByArrival, ()) {
  Cluster cluster{between(4, 8), between(4, 8), 0};
  for (int64_t jobs = between(1, 30); jobs > 0; --jobs) cluster.add_any(0);
  const std::vector<Claim> all = cluster.claims;
  for (cluster.settle(); cluster.finish_any();) cluster.settle();
  RC_ASSERT(cluster.starts.size() == all.size() && cluster.preemptions == 0);
  std::map<std::string, std::vector<std::pair<int64_t, int64_t>>> places;
  for (const int64_t id : cluster.starts)
    places[all[id - 1].client].emplace_back(-all[id - 1].own_priority, id);
  for (const auto& [client, own] : places) RC_ASSERT(std::ranges::is_sorted(own));
}

RC_GTEST_PROP(Packing, ElasticJobsOfDifferentClientsComeToEqualShares, ()) {
  const int64_t clients = between(2, 4);
  Cluster cluster{.slots = between(clients, 30), .highest = 0};
  for (int64_t client = 0; client < clients; ++client) {
    for (int64_t jobs = between(1, 3); jobs > 0; --jobs)
      cluster.add(std::to_string(client), between(0, 1000), 1, 30);
    cluster.settle();
  }
  cluster.slots = between(clients, 30);
  cluster.settle();
  for (int64_t client = 0; client < clients; ++client) {
    const int64_t beyond_share = cluster.held(std::to_string(client)) - cluster.slots / clients;
    RC_ASSERT(beyond_share == 0 || beyond_share == 1);
  }
  RC_ASSERT(cluster.preemptions == 0);
}

RC_GTEST_PROP(Packing, AHundredJobsDoNotStarveAnotherClientsOne, ()) {
  Cluster cluster{.slots = between(1, 8), .highest = 0};
  const int64_t size = between(1, cluster.slots);
  const int64_t priority = between(0, 1000);
  for (int job = 0; job < 100; ++job) cluster.add("many", priority, size, size);
  cluster.settle();
  const int64_t running = std::ssize(cluster.starts);
  const int64_t needed = between(1, cluster.slots);
  const int64_t one = cluster.add("one", 0, needed, needed);
  for (cluster.settle(); !cluster.runs(one); cluster.settle()) RC_ASSERT(cluster.finish_any());
  RC_ASSERT(cluster.starts.at(running) == one);
}

// Where that is less than its share, the large job's client holds two slots all along. The others then have
// fewer whenever a job of theirs has just ended.
RC_GTEST_PROP(Packing, SmallJobsThatKeepComingDoNotStarveALargeOne, ()) {
  Cluster cluster{between(3, 10)};
  const int64_t endless = cluster.slots > 6 ? cluster.add("large", 0, 2, 2) : 0;
  const int64_t size = cluster.slots - (endless > 0 ? 2 : 0);
  const auto add_small = [&] { cluster.add(*rc::gen::element("large", "b", "c"), 0, 1, 1); };
  for (int job = 0; job < 3; ++job) add_small();
  cluster.settle();
  const int64_t large = cluster.add("large", 0, size, size);
  for (int ends = 0; !cluster.runs(large); ++ends) {
    RC_ASSERT(ends < 20);
    add_small();
    add_small();
    cluster.settle();
    const auto oldest = std::ranges::find_if(cluster.claims, [&](const Claim& claim) {
      return claim.phase == Phase::running && claim.job_id != endless && claim.job_id != large;
    });
    if (oldest != cluster.claims.end()) cluster.finish(oldest->job_id);
    cluster.settle();
  }
}

Claim rigid(int64_t id, const char* client, int64_t priority, int64_t slots, Phase phase = Phase::running) {
  return {
      id, client, priority, priority, slots, slots, INT64_MAX, phase, phase == Phase::waiting ? 0 : slots};
}

TEST(Packing, PreemptsTheLeastUrgentAndThenTheNewest) {
  const Moves moves = pack(
      3, {rigid(1, "", 0, 1), rigid(2, "", 0, 1), rigid(3, "", -1, 1), rigid(4, "", 5, 2, Phase::waiting)},
      {});
  EXPECT_THAT(moves.preempt, ElementsAre(2, 3));
  EXPECT_THAT(moves.start, IsEmpty());
}

TEST(Packing, PreemptsTheClientThatHoldsTheMost) {
  EXPECT_THAT(pack(2, {rigid(1, "a", 0, 1), rigid(2, "a", 0, 1), rigid(3, "b", 0, 1)}, {}).preempt,
              ElementsAre(2));
}

TEST(Packing, PassesOverAJobThatTheServiceIsTooSmallFor) {
  const Moves moves = pack(2, {rigid(1, "", 5, 3, Phase::waiting), rigid(2, "", 0, 2, Phase::waiting)}, {});
  EXPECT_THAT(moves.start, ElementsAre(Share{2, 2}));
  EXPECT_EQ(moves.first_waiting, 0);
}

TEST(Holding, KeepsASlotUntilTheLatestResizeIsConfirmed) {
  Holding holding({0, 1, 2, 3});
  const int64_t first = holding.resize({0, 1, 2}, {});
  const int64_t second = holding.resize({0}, {});
  holding.confirm(first);
  EXPECT_THAT(holding.releasing(), ElementsAre(1, 2, 3));
  holding.confirm(second);
  EXPECT_EQ(holding.count(), 1);
}

TEST(Holding, GrowsAtOnceUnlessItKeepsLosingWhatItGot) {
  using std::chrono::seconds;
  Holding holding({0, 1});
  Holding::Clock::time_point now;
  const auto wait_after_holding_for = [&](int64_t time) {
    holding.resize({0}, now += seconds(time));
    int64_t waited = 0;
    for (; !holding.may_grow(now); now += seconds(1)) ++waited;
    holding.resize({0, 1}, now);
    return waited;
  };
  for (const int64_t wait : {0, 5, 10, 20, 40, 80, 160, 300, 300}) EXPECT_EQ(wait_after_holding_for(1), wait);
  EXPECT_EQ(wait_after_holding_for(60), 0);
  EXPECT_EQ(wait_after_holding_for(1), 5);
  holding.forget_resizes();
  EXPECT_EQ(wait_after_holding_for(1), 0);
}

}  // namespace
}  // namespace troupe::service
