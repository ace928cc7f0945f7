// A rank that is busy with files keeps no other waiting in a collective, where a time limit runs.
#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

TEST(Patience, ASlowLoadOrSaveOutlastsTheCollectivesTimeLimit) {
  const Flags job =
      fixture_job("llama") | Flags{{"num_processes", "2"}, {"zero_stage", "1"}, {"max_steps", "4"}};

  for (const bool saving : {false, true}) {
    std::atomic<bool> training = false;
    std::atomic<bool> stalled = false;
    const Meddling slow{
        .enqueue =
            [&](int64_t, GroupKind, Group& group, Stream& stream, const Collective& call) {
              training = true;
              group.enqueue(stream, call);
            },
        .before_work =
            [&](int64_t rank, std::string_view stream) {
              if (rank == 1 && stream == "checkpointer" && training == saving && !stalled.exchange(true))
                std::this_thread::sleep_for(std::chrono::seconds(4));
            },
        .collective_timeout = std::chrono::seconds(3)};
    EXPECT_TRUE(train(job | Flags{{"save_strategy", "steps"}, {"save_steps", "1"}}, slow).weights ==
                train(job).weights);
    EXPECT_TRUE(stalled);
  }
}

}  // namespace
}  // namespace troupe::test
