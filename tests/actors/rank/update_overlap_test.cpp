// With offloaded state, a step's forward pass runs while the host still updates the later units.

#include <gtest/gtest.h>

#include <atomic>
#include <nlohmann/json.hpp>

#include "tests/harness/meeting.hpp"
#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

class UpdateOnHost : public testing::TestWithParam<int> {
 protected:
  static constexpr int steps = 3;

  // Stages 0 to 3, and then stage 3 with offloaded weights.
  Flags job() const {
    return random_job(scratch_, {{"num_hidden_layers", 3}}, {9, 4, 12, 7}) |
           Flags{{"num_processes", "4"},
                 {"tensor_parallel_size", "2"},
                 {"zero_stage", std::to_string(std::min(GetParam(), 3))},
                 {"offload_optimizer_device", "cpu"},
                 {"offload_param_device", GetParam() == 4 ? "cpu" : "none"},
                 {"per_device_train_batch_size", GetParam() % 2 == 0 ? "2" : "1"},
                 {"gradient_accumulation_steps", GetParam() % 2 == 0 ? "1" : "2"},
                 {"learning_rate", "0.01"},
                 {"max_steps", std::to_string(steps)}};
  }

  Scratch scratch_;
};

// Rank 0's update of the last unit is held until the next step has done a block's work and its collectives.
TEST_P(UpdateOnHost, TheNextForwardPassDoesNotWaitForItsLastUnit) {
  const Flags flags = job();
  std::atomic<int> host_work = 0;
  const auto count = [&](int64_t rank, std::string_view stream) {
    if (rank == 0 && stream == "host optimizer") ++host_work;
  };
  const Trained calm = train(flags, {.before_work = count});
  // A step has a norm for each unit, the clearing of their sums, and an update for each unit.
  const int in_a_step = host_work.exchange(0) / steps;
  ASSERT_EQ(in_a_step, 2 * 5 + 1);

  Meeting computed;
  Meeting exchanged;
  std::atomic<int> kernels = 0;
  std::atomic<int> collectives = 0;
  std::atomic<bool> met = false;
  const auto hold = [&](int64_t rank, std::string_view stream) {
    if (rank != 0) return;
    if (stream == "host optimizer" && ++host_work == in_a_step) met = computed.await() && exchanged.await();
    if (host_work <= in_a_step / 2 + 1) return;
    if (stream == "compute" && ++kernels == 12) computed.arrive();
    if (stream == "tensor group" && ++collectives == 4) exchanged.arrive();
  };
  const Trained held = train(flags, {.before_work = hold});
  EXPECT_TRUE(met);
  EXPECT_TRUE(held.weights == calm.weights);
}

TEST_P(UpdateOnHost, NeitherOffloadNorAnyDelayChangesABit) {
  const Flags flags = holding_out(job(), scratch_) | Flags{{"eval_steps", "2"}};
  const Trained on_device =
      train(flags | Flags{{"offload_optimizer_device", "none"}, {"offload_param_device", "none"}});
  for (uint64_t seed = 0; seed < 2; ++seed) {
    const Trained delayed = train(flags, {.delay_seed = 10 * GetParam() + seed});
    EXPECT_EQ(delayed.losses(), on_device.losses()) << seed;
    EXPECT_TRUE(delayed.weights == on_device.weights) << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(Zero, UpdateOnHost, testing::Range(0, 5));

}  // namespace
}  // namespace troupe::test
