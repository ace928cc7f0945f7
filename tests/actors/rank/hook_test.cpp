// Hooks, and the groups that they make.
#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <numeric>

#include "core/cpu/cpu_stream.hpp"
#include "core/error.hpp"
#include "tests/harness/meeting.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

using Floats = std::vector<float>;
using Members = std::vector<int64_t>;

Floats contents(View view) { return {view.as<float>(), view.as<float>() + view.size()}; }

// All-gathers the gradient shards in each of the groups that its rank belongs to.
class ShardGatherer final : public Hook {
 public:
  std::vector<HookCall> plan(const HookSetup& setup) override {
    shard_ = setup.gradient;
    std::vector<HookCall> calls;
    for (const Members& members : groups) {
      if (std::ranges::count(members, setup.world.index) == 0) continue;
      const Partition parts{std::ssize(members) * shard_.size(), std::ssize(members)};
      const View whole =
          wholes_.emplace_back(setup.device.allocate(Memory::device, DType::f32, parts.total, "the test"))
              .view();
      calls.push_back({"pair", members, Collective::all_gather(shard_, whole, parts)});
    }
    if (tamper) tamper(calls);
    return calls;
  }

  void after_step(const HookStep& step) override {
    EXPECT_EQ(step.step, std::ssize(shards) + 1);
    if (step.step == fatal_step) throw RunError("the hook gave up");
    shards.push_back(contents(shard_));
    gathered.emplace_back();
    for (const Buffer& whole : wholes_) gathered.back().push_back(contents(whole.view()));
  }

  std::vector<Members> groups;
  std::function<void(std::vector<HookCall>&)> tamper;
  int64_t fatal_step = 0;
  std::vector<Floats> shards;                 // By step.
  std::vector<std::vector<Floats>> gathered;  // By step and call.

 private:
  View shard_;
  std::vector<Buffer> wholes_;
};

class Hooks : public testing::Test {
 protected:
  static Flags job(const Flags& more = {}) {
    return fixture_job("llama") |
           Flags{{"num_processes", "4"},    {"zero_stage", "2"}, {"per_device_train_batch_size", "1"},
                 {"learning_rate", "0.01"}, {"max_steps", "3"},  {"eval_steps", "2"},
                 {"eval_split", "0.2"}} |
           more;
  }

  Trained run(const std::vector<Members>& groups, const Flags& more = {}, Meddling meddling = {}) {
    for (ShardGatherer& hook : hooks_) hook.groups = groups;
    meddling.hooks = [this](int64_t rank) { return std::vector<Hook*>{&hooks_[rank]}; };
    return try_training(job(more), meddling);
  }

  void expect_gathered(const std::vector<Members>& groups) const {
    for (size_t step = 0; step < 3; ++step) {
      std::array<size_t, 4> calls{};
      for (const Members& members : groups) {
        Floats expected;
        for (const int64_t member : members)
          std::ranges::copy(hooks_[member].shards.at(step), std::back_inserter(expected));
        for (const int64_t member : members)
          EXPECT_TRUE(hooks_[member].gathered.at(step).at(calls[member]++) == expected) << member;
      }
    }
  }

  std::array<ShardGatherer, 4> hooks_;
  const std::vector<Members> pairs_{{0, 1}, {2, 3}};
};

class HooksAtStage : public Hooks, public testing::WithParamInterface<int> {};

TEST_P(HooksAtStage, PairsGatherTheirShardsOfEachStepsGradient) {
  const Flags stage{{"zero_stage", std::to_string(GetParam() % 4)},
                    {"offload_optimizer_device", GetParam() < 4 ? "none" : "cpu"}};
  const Trained trained = run(pairs_, stage, {.delay_seed = GetParam()});
  ASSERT_EQ(trained.errors, std::vector<std::string>());
  expect_gathered(pairs_);
  for (size_t step = 0; step < 3; ++step) {
    double squares = 0;
    for (const ShardGatherer& hook : hooks_)
      squares = std::inner_product(hook.shards[step].begin(), hook.shards[step].end(),
                                   hook.shards[step].begin(), squares);
    EXPECT_NEAR(std::sqrt(squares) / trained.steps[step].grad_norm, 1, 1e-6);
  }
  EXPECT_TRUE(trained.weights == train(job(stage)).weights);
}

INSTANTIATE_TEST_SUITE_P(, HooksAtStage, testing::Range(0, 8));

TEST_F(Hooks, InterleavedGroupsAreNotCrossed) {
  const std::vector<Members> groups{{0, 2}, {1, 3}};
  ASSERT_EQ(run(groups).errors, std::vector<std::string>());
  expect_gathered(groups);
}

TEST_F(Hooks, ARankThatSkipsACallIsNamedAtOnce) {
  hooks_[1].tamper = [](std::vector<HookCall>& calls) { calls.clear(); };
  EXPECT_TRUE(
      mentions(run(pairs_).errors.at(0), {"rank 0: call", "all-gather of", "rank 1: call", "all-reduce of"}));
}

TEST_F(Hooks, GroupsOfOneNameMayOverlap) {
  const std::vector<Members> groups{{1, 2, 3}, {0, 1}, {0, 2}, {1, 2, 3}};
  ASSERT_EQ(run(groups, {{"sequence_parallel_size", "2"}}, {.delay_seed = 1}).errors,
            std::vector<std::string>());
  expect_gathered(groups);
}

// At stage 1, the gathers of updated weights come just before the hook's calls.
TEST_F(Hooks, BothPairsAndTheDataGroupAreInFlightAtOnce) {
  std::array<Meeting, 3> started;
  std::array<std::atomic<bool>, 3> chosen{};
  std::atomic<int> meetings = 0;
  std::atomic<int> gathers = 0;
  const auto enqueue = [&](int64_t rank, GroupKind kind, Group& group, Stream& stream,
                           const Collective& call) {
    const bool last_gather =
        rank == 0 && kind == GroupKind::data && call.kind == Collective::Kind::all_gather && ++gathers == 3;
    const int64_t party = last_gather ? 2 : kind == GroupKind::custom && rank % 2 == 0 ? rank / 2 : -1;
    if (party < 0 || chosen[party].exchange(true)) return group.enqueue(stream, call);
    CpuStream::from(stream).enqueue("meet", [&, party] {
      started[party].arrive();
      meetings += std::ranges::all_of(started, &Meeting::await) ? 1 : 0;
    });
    group.enqueue(stream, call);
  };
  ASSERT_EQ(run(pairs_, {{"zero_stage", "1"}}, {.enqueue = enqueue}).errors, std::vector<std::string>());
  EXPECT_EQ(meetings, 3);
  expect_gathered(pairs_);
}

TEST_F(Hooks, ADisagreementIsRefusedOnEveryRankBeforeStepOne) {
  hooks_[3].tamper = [](std::vector<HookCall>& calls) {
    calls[0].call = Collective::all_reduce(calls[0].call.part);
  };
  const Trained trained = run(pairs_);
  ASSERT_EQ(trained.errors.size(), 4);
  for (const std::string& error : trained.errors)
    EXPECT_TRUE(mentions(error, {"disagree", "rank 2: call", "all-gather", "rank 3: call", "all-reduce",
                                 "pair group of ranks 2, 3"}));
  EXPECT_TRUE(trained.steps.empty());
}

TEST_F(Hooks, CrossedOrdersAreRefused) {
  hooks_[1].tamper = [](std::vector<HookCall>& calls) { std::swap(calls[0], calls[1]); };
  EXPECT_TRUE(
      mentions(run({{0, 1}, {0, 1, 2}}).errors.at(0), {"one order", "ranks 0, 1\n", "ranks 0, 1, 2\n"}));
}

TEST_F(Hooks, AGroupThatIsNotSoundIsRefused) {
  const auto error_with = [&](const std::string& name, const Members& members) {
    hooks_[0].tamper = [&](std::vector<HookCall>& calls) { calls[0] = {name, members, calls[0].call}; };
    return run(pairs_).errors.at(0);
  };
  EXPECT_TRUE(mentions(error_with("data", {0, 1}), {"built-in"}));
  EXPECT_TRUE(mentions(error_with("a/b", {0, 1}), {"letters"}));
  EXPECT_TRUE(mentions(error_with("pair", {0}), {"two members"}));
  EXPECT_TRUE(mentions(error_with("pair", {1, 0}), {"ascend"}));
  EXPECT_TRUE(mentions(error_with("pair", {0, 4}), {"0 to 3"}));
  EXPECT_TRUE(mentions(error_with("pair", {2, 3}), {"only members"}));
  EXPECT_TRUE(mentions(error_with("pair", {0, 1, 2}), {"sizes"}));
}

TEST_F(Hooks, AnErrorInOneEndsTheRun) {
  hooks_[2].fatal_step = 2;
  EXPECT_EQ(run(pairs_).errors.at(2), "the hook gave up");
}

}  // namespace
}  // namespace troupe::test
