#include "actors/supervisor/failures/rank_watch.hpp"

#include <gtest/gtest.h>

#include "tests/support/flags.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

class WatchedRanks : public testing::Test {
 protected:
  void pulse_for(int seconds, int64_t rank, bool moves_state, bool advances = false) {
    for (int beat = 0; Metronome::seconds_in(beat) < seconds; ++beat)
      watch_.hear(rank,
                  control::Pulse{.moves_state = moves_state, .pieces_moved = pieces_ += advances ? 1 : 0});
  }

  int64_t pieces_ = 0;
  RankWatch watch_{settings_of({{"num_processes", "2"}, {"io_timeout", "10"}}),
                   false,
                   {[](int64_t, const control::Order&) {}, [] { return "in step 7"; }, [] {}}};
};

TEST_F(WatchedRanks, OneThatLoadsSlowlyOrWaitsForAnotherIsNotStuck) {
  watch_.hear(0, control::GetKey{"loaded"});
  pulse_for(100, 0, false);
  pulse_for(100, 1, true, true);
  EXPECT_FALSE(watch_.has_failed());
  pulse_for(11, 1, true);
  EXPECT_TRUE(mentions(watch_.failure(), {"rank 1 is stuck loading", "io_timeout, 10 s"}));
}

TEST_F(WatchedRanks, OneThatIsReadyIsStuckOnlyInASave) {
  watch_.hear(1, control::Ready{});
  pulse_for(100, 1, false);
  pulse_for(9, 1, true);
  EXPECT_FALSE(watch_.has_failed());
  pulse_for(2, 1, true);
  EXPECT_TRUE(mentions(watch_.failure(), {"in step 7, rank 1 is stuck saving"}));
}

TEST_F(WatchedRanks, OnlyTheRanksOfTheCauseAreSuspects) {
  watch_.hear(0, control::Failed{"the disk is full"});
  EXPECT_TRUE(watch_.post_mortem().suspects().empty());
  watch_.hear(0, control::Failed{"its peer is gone", control::Failed::Cause::device_error});
  watch_.note_death(1, "was killed");
  EXPECT_EQ(watch_.post_mortem().suspects(),
            (std::map<int64_t, std::string>{{1, "in step 7, rank 1 was killed"}}));
}

}  // namespace
}  // namespace troupe::test
