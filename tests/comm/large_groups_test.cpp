#include "comm/large_groups.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <numeric>

#include "comm/call_check.hpp"
#include "tests/harness/threads.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

GroupSpec world_of(int64_t ranks) {
  GroupSpec world{"world", std::vector<int64_t>(ranks)};
  std::iota(world.members.begin(), world.members.end(), 0);
  return world;
}

TEST(LargeGroups, AKeyIsShortAndStandsForTheNameAndEveryMember) {
  EXPECT_LT(key_of(world_of(1024)).size(), 40);
  EXPECT_EQ(key_of({"a", {0, 1, 3}, 0}), key_of({"a", {0, 1, 3}, 2}));
  EXPECT_NE(key_of({"a", {0, 1, 3}}), key_of({"a", {0, 2, 3}}));
  EXPECT_NE(key_of({"a", {0, 1, 3}}), key_of({"b", {0, 1, 3}}));
}

TEST(LargeGroups, EachMemberGetsThePartsThatAreMeantForIt) {
  MemoryRendezvous rendezvous;
  const std::vector<std::string> errors = run_as_threads(3, [&](int64_t index) {
    EXPECT_EQ(swap_parts({"odd", {1, 3, 5}, index}, fmt::format("{0}>0{0}>1{0}>2", index), rendezvous),
              fmt::format("0>{0}1>{0}2>{0}", index));
  });
  EXPECT_EQ(errors, std::vector<std::string>(3));
}

TEST(LargeGroups, ADisagreementAmongAThousandRanksNamesTheOddOneInAFewLines) {
  const GroupSpec world = world_of(1024);
  std::vector<CallList> ranks(world.size());
  for (int64_t rank = 0; rank < world.size(); ++rank) {
    for (const int64_t size : {1, 2, rank == 700 ? 9 : 8})
      ranks[rank].add(world, Collective::all_reduce(View::vector(nullptr, DType::f32, size)));
  }
  const std::string verdict = find_disagreement(ranks).value_or("");
  EXPECT_TRUE(
      mentions(verdict, {"rank 700: call 3, all-reduce of 9", "rank 0 and 1022 more: call 3, all-reduce of 8",
                         "ranks 0, 1, 2, ..., 1023"}));
  EXPECT_LT(verdict.size(), 300);
}

TEST(LargeGroups, AListOfManyTextsKeepsTheRarestAndTheCommonest) {
  std::vector<std::string> texts(100, " usual");
  for (int64_t rank = 60; rank < 100; ++rank) texts[rank] = fmt::format(" pair {}", rank / 2);
  texts[30] = " silent";
  const std::string lines = list_by_rank(texts);
  EXPECT_TRUE(lines.starts_with("\n  rank 30: silent\n  rank 60 and 1 more: pair 30\n"));
  EXPECT_TRUE(lines.ends_with("\n  rank 0 and 58 more: usual\n  and 12 other ranks"));
}

}  // namespace
}  // namespace troupe::test
