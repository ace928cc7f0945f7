#include "core/partition.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

namespace troupe {
namespace {

TEST(Partition, GivesTheLargerPartsFirst) {
  const Partition heads{3, 2};
  EXPECT_EQ(heads[0], (Range{0, 2}));
  EXPECT_EQ(heads[1], (Range{2, 3}));
  EXPECT_TRUE((Partition{2, 4}[3].empty()));
}

TEST(Partition, CoversEverythingOnceInWholeGrains) {
  EXPECT_TRUE(rc::check([] {
    const Partition partition{*rc::gen::inRange(0, 500), *rc::gen::inRange(1, 12), *rc::gen::inRange(1, 9)};
    int64_t next = 0;
    for (int64_t part = 0; part < partition.parts; ++part) {
      const Range range = partition[part];
      RC_ASSERT(range.begin == next);
      RC_ASSERT(range.end == partition.total || range.end % partition.grain == 0);
      RC_ASSERT(range.size() <= partition.largest());
      RC_ASSERT(partition.largest() - round_up(range.size(), partition.grain) <= partition.grain);
      next = range.end;
    }
    RC_ASSERT(next == partition.total);
  }));
}

TEST(Range, StaysInsideItsBoundsEvenWhenEmpty) {
  EXPECT_EQ((Range{2, 9}.within({4, 20})), (Range{4, 9}));
  EXPECT_EQ((Range{2, 3}.within({4, 20})), (Range{4, 4}));
  EXPECT_EQ((Range{30, 40}.within({4, 20})), (Range{20, 20}));
}

}  // namespace
}  // namespace troupe
