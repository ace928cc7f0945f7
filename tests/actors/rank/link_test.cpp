#include <gtest/gtest.h>

#include <thread>

#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

Flags four_ranks() {
  return fixture_job("llama") | Flags{{"num_processes", "4"}, {"tensor_parallel_size", "2"}};
}

TEST(LinkTest, NamesBothEndsOfALinkThatDeliversZeros) {
  const auto enqueue = [](int64_t rank, GroupKind kind, Group& group, Stream& stream,
                          const Collective& call) {
    group.enqueue(stream, call);
    if (rank == 1 && kind == GroupKind::data && call.kind == Collective::Kind::all_gather)
      stream.zero(call.whole.elements(call.parts[1]));
  };
  const Trained trained = try_training(four_ranks(), {.enqueue = enqueue, .from_the_start = true});
  EXPECT_TRUE(mentions(trained.errors.at(1),
                       {"data group of ranks 1, 3", "rank 1 got wrong bytes from rank 3", "0 instead of"}));
  EXPECT_TRUE(trained.steps.empty());
}

TEST(LinkTest, GivesUpOnAGroupThatHangs) {
  // Rank 1 stays connected, but silent for longer than the deadline.
  const auto enqueue = [](int64_t rank, GroupKind /*kind*/, Group& group, Stream& stream,
                          const Collective& call) {
    if (rank == 1) std::this_thread::sleep_for(std::chrono::seconds(2));
    group.enqueue(stream, call);
  };
  const Trained trained =
      try_training(fixture_job("llama") | Flags{{"num_processes", "2"}, {"link_test_timeout", "1"}},
                   {.enqueue = enqueue, .from_the_start = true});
  EXPECT_TRUE(mentions(trained.errors.at(0), {"world group of ranks 0, 1", "hung for 1 s"}));
}

}  // namespace
}  // namespace troupe::test
