#include "core/claim_file.hpp"

#include <gtest/gtest.h>

#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

TEST(ClaimFile, IsOneHoldersUntilThatLetsGo) {
  const Scratch scratch;
  std::unique_ptr<ClaimFile> first = ClaimFile::take(scratch / "claim");
  ASSERT_TRUE(first);
  EXPECT_FALSE(ClaimFile::take(scratch / "claim"));
  std::filesystem::remove(scratch / "claim");
  EXPECT_TRUE(first->is_held());
  EXPECT_TRUE(exists(scratch / "claim"));
  first.reset();
  EXPECT_FALSE(exists(scratch / "claim"));
}

TEST(ClaimFile, ThatNobodyTouchesIsTakenOverAndItsHolderLearnsOfIt) {
  const Scratch scratch;
  std::unique_ptr<ClaimFile> first = ClaimFile::take(scratch.write("claim", "another-host 1\n"), 1);
  ASSERT_TRUE(first);
  std::filesystem::rename(scratch.write("theirs", "another-host 2\n"), scratch / "claim");
  EXPECT_FALSE(first->is_held());
  first.reset();
  EXPECT_EQ(read_file(scratch / "claim"), "another-host 2\n");
}

}  // namespace
}  // namespace troupe::test
