#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "comm/call_check.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

Collective sum_of(int64_t size, DType dtype = DType::f32) {
  return Collective::all_reduce(View::vector(nullptr, dtype, size));
}

std::string verdict_on(const Collective& first, const Collective& second) {
  std::vector<CallList> ranks(2);
  for (CallList& rank : ranks) rank.add({"pair", {0, 1}}, sum_of(1));
  ranks[0].add({"pair", {0, 1}}, first);
  ranks[1].add({"pair", {0, 1}}, second);
  return find_disagreement(ranks).value_or("");
}

TEST(CallCheck, NamesEachRanksCallWhereKindTypeOrSizeDiffer) {
  EXPECT_EQ(verdict_on(sum_of(8), sum_of(8)), "");
  EXPECT_TRUE(mentions(verdict_on(sum_of(8), sum_of(9)),
                       {"rank 0: call 2, all-reduce of 8 float32, in the pair group of ranks 0, 1",
                        "rank 1: call 2, all-reduce of 9"}));
  EXPECT_TRUE(mentions(verdict_on(sum_of(8), sum_of(8, DType::bf16)), {"8 float32", "8 bfloat16"}));
  EXPECT_TRUE(
      mentions(verdict_on(sum_of(8), Collective::broadcast(sum_of(8).whole)), {"all-reduce", "broadcast"}));
  EXPECT_TRUE(mentions(verdict_on(Collective::all_to_all({}, {}, {1, 2}, {3, 3}),
                                  Collective::all_to_all({}, {}, {2, 1}, {3, 3})),
                       {"(1 + 2)", "(2 + 1)"}));
}

TEST(CallCheck, FindsACircleAlthoughEachGroupAgrees) {
  std::vector<CallList> ranks(3);
  for (int64_t rank = 0; rank < 3; ++rank) {
    for (const int64_t other : {(rank + 1) % 3, (rank + 2) % 3})
      ranks[rank].add({"edge", {std::min(rank, other), std::max(rank, other)}}, sum_of(1));
  }
  EXPECT_TRUE(mentions(find_disagreement(ranks).value_or(""),
                       {"rank 0: call 1", "ranks 0, 1", "ranks 1, 2", "ranks 0, 2"}));
}

TEST(CallCheck, AcceptsAnyOneOrderAndMissesNoLostCall) {
  EXPECT_TRUE(rc::check([] {
    std::vector<CallList> ranks(5);
    for (int calls = *rc::gen::inRange(1, 30); calls > 0; --calls) {
      const int64_t first = *rc::gen::inRange(0, 4);
      const GroupSpec group{*rc::gen::element<std::string>("a", "b"),
                            {first, *rc::gen::inRange<int64_t>(first + 1, 5)}};
      for (const int64_t member : group.members) ranks[member].add(group, sum_of(calls % 2));
    }
    RC_ASSERT(!find_disagreement(ranks));
    std::vector<CallList::Call>& calls = ranks[*rc::gen::inRange(0, 5)].calls;
    RC_PRE(!calls.empty());
    calls.erase(calls.begin() + *rc::gen::inRange<int64_t>(0, std::ssize(calls)));
    RC_ASSERT(find_disagreement(ranks).has_value());
  }));
}

}  // namespace
}  // namespace troupe::test
