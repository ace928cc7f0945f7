// NCCL groups side by side, and what happens when one fails.
#include "core/error.hpp"
#include "tests/cuda/runtime/ranks.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;
using standin::BrokenLink;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

using NcclGroups = OnStandin;

// Both groups of a 2 x 2 mesh have many calls in flight, and the last call needs the results of both.
void reduce_on_a_mesh(TestRank& rank) {
  const int64_t row = rank.index / 2;
  const int64_t column = rank.index % 2;
  const Link tensor = rank.connect("tensor", {2 * row, 2 * row + 1});
  const Link data = rank.connect("data", {column, column + 2});
  const View both = rank.put({1.0 + rank.index, 10.0 * (1 + rank.index)});
  for (int round = 0; round < 4; ++round) {
    tensor.enqueue(Collective::all_reduce(both.elements({0, 1})));
    data.enqueue(Collective::all_reduce(both.elements({1, 2})));
  }
  data.stream.wait(tensor.stream.record());
  data.enqueue(Collective::all_reduce(both));
  EXPECT_THAT(rank.get(data.stream, both), ElementsAre(8 * 10, 16 * (40 + 20 * column)));
}

TEST_F(NcclGroups, TwoGroupsRunAtOnceForEverySeed) {
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    standin::reset({.seed = seed});
    run_ranks(4, [](TestRank& rank) {
      EXPECT_EQ(rank.nccl.reason_to_chain(), std::nullopt);
      reduce_on_a_mesh(rank);
    });
  }
}

TEST_F(NcclGroups, WithoutImplicitOrderCollectivesAreChained) {
  set_variable("NCCL_LAUNCH_ORDER_IMPLICIT", nullptr);
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    standin::reset({.seed = seed});
    run_ranks(4, [](TestRank& rank) {
      EXPECT_EQ(rank.nccl.reason_to_chain(), "NCCL_LAUNCH_ORDER_IMPLICIT is not 1");
      reduce_on_a_mesh(rank);
    });
  }
}

TEST_F(NcclGroups, OnAnOldNcclCollectivesAreChained) {
  standin::reset({.nccl_version = 22501});
  run_ranks(4, [](TestRank& rank) {
    EXPECT_EQ(rank.nccl.reason_to_chain(), "NCCL 2.25.1 is older than 2.26");
    reduce_on_a_mesh(rank);
  });
}

TEST_F(NcclGroups, AnAbortFailsTheCallInFlightAndAllThatDependsOnIt) {
  run_ranks(2, [](TestRank& rank) {
    const Link world = rank.connect_world();
    const View value = rank.put({1});
    Stream& dependent = rank.new_stream("dependent");
    Stream& bystander = rank.new_stream("bystander");
    world.enqueue(Collective::all_reduce(value));
    const Fence finished = world.stream.record();
    EXPECT_EQ(error_on(world.stream, finished), "");
    if (rank.index == 1) return;

    world.enqueue(Collective::broadcast(value));
    dependent.wait(world.stream.record());
    const Fence downstream = dependent.record();
    std::thread([&] { world.group.abort(); }).join();
    // By now the events have fired, and that must not count as success.
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    const std::string expected = "the world group's broadcast of 4 bytes failed: the group was aborted";
    EXPECT_EQ(error_on(dependent, downstream), expected);
    EXPECT_EQ(world.error(), expected);
    EXPECT_EQ(error_on(world.stream, finished), "");
    EXPECT_THAT(rank.get(bystander, value), ElementsAre(2));
  });
}

TEST_F(NcclGroups, CallsAfterAnAbortFail) {
  run_ranks(2, [](TestRank& rank) {
    const Link world = rank.connect_world();
    const View value = rank.put({1});
    world.group.abort();
    EXPECT_EQ(world.error(), "");
    world.enqueue(Collective::all_reduce(value));
    EXPECT_THAT(world.error(), HasSubstr("all-reduce of 4 bytes failed: the group was aborted"));
  });
}

TEST_F(NcclGroups, AnAbortMayComeInTheMiddleOfALaunch) {
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    standin::reset({.seed = seed});
    run_ranks(2, [](TestRank& rank) {
      const Link world = rank.connect_world();
      if (rank.index == 1) return;
      const View value = rank.put({1});
      std::atomic<bool> aborted = false;
      const std::jthread aborter([&] {
        world.group.abort();
        aborted = true;
      });
      do world.enqueue(Collective::all_reduce(value));
      while (!aborted);
      EXPECT_THAT(world.error(), HasSubstr("the group was aborted"));
    });
  }
}

TEST_F(NcclGroups, TwoHungGroupsCanBeAbortedOneAfterTheOther) {
  run_ranks(2, [](TestRank& rank) {
    const std::array links{rank.connect("first", {0, 1}), rank.connect("second", {0, 1})};
    if (rank.index == 1) return;
    const std::array values{rank.put({1}), rank.put({2})};
    for (const int index : {0, 1}) links[index].enqueue(Collective::all_reduce(values[index]));
    for (const Link& link : links) link.group.abort();
    for (const Link& link : links) EXPECT_THAT(link.error(), HasSubstr("aborted"));
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  });
}

TEST_F(NcclGroups, ACallThatNoPeerJoinsTimesOutAndTakesItsDependentsAlong) {
  run_ranks(2, [](TestRank& rank) {
    const Link data = rank.connect("data", {0, 1});
    const Link tensor = rank.connect("tensor", {0, 1}, rank.index == 0 ? 2s : no_timeout);
    if (rank.index == 1) return;
    const View value = rank.put({1});
    tensor.enqueue(Collective::all_reduce(value));
    data.stream.wait(tensor.stream.record());
    data.enqueue(Collective::broadcast(value));
    EXPECT_EQ(data.error(), "the tensor group's all-reduce of 4 bytes failed: it did not finish within 2 s");
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  });
}

TEST_F(NcclGroups, ConnectingTimesOutWithoutTheOtherMembers) {
  run_ranks(1, [](TestRank& rank) {
    EXPECT_THAT(
        [&] {
          rank.connect("data", {0, 2}, 50ms);
        },
        ThrowsMessage<RunError>(
            "the data group of ranks 0, 2 could not connect: not every member answered within 0.05 s"));
  });
}

Numbers gathered_ranks(TestRank& rank, const Link& world) {
  const View whole = rank.put(Numbers(rank.size, 1 + rank.index));
  const Partition parts{rank.size, rank.size};
  world.enqueue(Collective::all_gather(whole.elements(parts[rank.index]), whole, parts));
  return rank.get(world.stream, whole);
}

TEST_F(NcclGroups, ABrokenLinkDeliversZerosBetweenItsTwoEnds) {
  standin::reset({.broken_link = BrokenLink{2, 0, BrokenLink::Effect::zeros}});
  set_variable("NCCL_P2P_DISABLE", "1");
  run_ranks(3, [](TestRank& rank) {
    const std::vector<Numbers> expected{{1, 2, 0}, {1, 2, 3}, {0, 2, 3}};
    EXPECT_EQ(gathered_ranks(rank, rank.connect_world()), expected[rank.index]);
  });
}

TEST_F(NcclGroups, ALinkThatHangsOverPeerToPeerWorksWithout) {
  standin::reset({.broken_link = BrokenLink{0, 1, BrokenLink::Effect::hang, true}});
  run_ranks(2, [](TestRank& rank) {
    rank.meet_others();
    const Link world = rank.connect_world(2s);
    EXPECT_THAT([&] { gathered_ranks(rank, world); },
                ThrowsMessage<RunError>(HasSubstr("did not finish within")));
  });
  set_variable("NCCL_P2P_DISABLE", "1");
  run_ranks(
      2, [](TestRank& rank) { EXPECT_THAT(gathered_ranks(rank, rank.connect_world()), ElementsAre(1, 2)); });
}

// Runs the calls until one rank fails, and returns that rank's error.
std::string first_error(int ranks, const std::function<std::vector<Link>(TestRank&)>& launch_calls) {
  std::promise<std::string> error;
  const std::shared_future<std::string> first = error.get_future();
  std::once_flag once;
  run_ranks(ranks, [&](TestRank& rank) {
    for (const Link& link : launch_calls(rank)) {
      link.stream.notify(link.stream.record(), [&](const std::exception_ptr& failure) {
        if (failure) std::call_once(once, [&] { error.set_value(text_of(failure)); });
      });
    }
    std::shared_future<std::string>(first).wait();
  });
  return first.get();
}

TEST_F(NcclGroups, SwappingTwoCallsOnOneRankIsReportedForEverySeed) {
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    standin::reset({.seed = seed});
    const std::string error = first_error(4, [](TestRank& rank) {
      const int64_t leader = rank.index / 2 * 2;
      std::vector links{rank.connect_world(), rank.connect("tensor", {leader, leader + 1})};
      const std::array values{rank.put({1}), rank.put({2})};
      const int first = rank.index == 3 ? 1 : 0;
      for (const int index : {first, 1 - first}) links[index].enqueue(Collective::all_reduce(values[index]));
      return links;
    });
    const auto names_the_swap = HasSubstr(R"(GPU 3 has call 1 of "tensor" before call 1 of "world")");
    EXPECT_THAT(error, AllOf(HasSubstr("different orders"), names_the_swap));
    EXPECT_THAT(standin::take_violations(), Contains(names_the_swap));
  }
}

TEST_F(NcclGroups, ACycleIsReportedThoughEveryPairAgrees) {
  first_error(3, [](TestRank& rank) {
    std::map<int64_t, Link> pairs;
    for (const int64_t first : {0, 1, 2}) {
      const int64_t second = (first + 1) % 3;
      if (rank.index == first || rank.index == second)
        pairs.emplace(first, rank.connect("pair", {first, second}));
    }
    std::vector links{pairs.at(rank.index), pairs.at((rank.index + 2) % 3)};
    const std::array values{rank.put({1}), rank.put({2})};
    for (const int index : {0, 1}) links[index].enqueue(Collective::all_reduce(values[index]));
    return links;
  });
  EXPECT_THAT(standin::take_violations(), Contains(HasSubstr("different orders")));
}

TEST_F(NcclGroups, MembersThatDisagreeOnACallAreReported) {
  first_error(2, [](TestRank& rank) {
    const Link world = rank.connect_world();
    world.enqueue(Collective::all_reduce(rank.put(Numbers(5 + rank.index))));
    return std::vector{world};
  });
  EXPECT_THAT(standin::take_violations(),
              Contains(AllOf(HasSubstr("all-reduce of 5 float32"), HasSubstr("all-reduce of 6 float32"))));
}

}  // namespace
}  // namespace troupe::test
