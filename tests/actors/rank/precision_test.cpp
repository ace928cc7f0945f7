// bf16 and fp16: near fp32, the same across layouts up to their rounding, and with the loss scaler.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>

#include "core/cpu/cpu_stream.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

Flags two_by_two_ranks(int stage) {
  return {{"num_processes", "4"},
          {"tensor_parallel_size", "2"},
          {"zero_stage", std::to_string(stage)},
          {"per_device_train_batch_size", "2"},
          {"gradient_accumulation_steps", "2"}};
}

Flags half(const char* type) {
  return {{type, "true"}, {"save_dtype", "float32"}, {"initial_scale_power", "8"}};
}

// Makes one element of a gradient infinite on the last rank alone, in the given steps.
Meddling overflow_in(const std::vector<int64_t>& steps, int64_t& step) {
  return {.enqueue = [steps, &step](int64_t rank, GroupKind kind, Group& group, Stream& stream,
                                    const Collective& call) {
    if (rank == 3 && call.kind == Collective::Kind::reduce_scatter && kind == GroupKind::data &&
        std::count(steps.begin(), steps.end(), step) > 0) {
      CpuStream::from(stream).enqueue("overflow",
                                      [call] { call.whole.as<float>()[call.whole.size() - 1] = INFINITY; });
    }
    group.enqueue(stream, call);
    if (rank == 3 && kind == GroupKind::world) ++step;
  }};
}

TEST(HalfPrecision, GradientsAreNearThoseOfTransformersUnderEveryStage) {
  // A gradient passes through some forty roundings, whose errors add like a random walk and are then
  // magnified by these models' large random weights: sixteen units of rounding in all.
  for (const auto& [type, unit] : {std::pair{"bf16", 0x1p-8}, std::pair{"fp16", 0x1p-11}}) {
    for (const Flags& layout :
         {Flags{}, two_by_two_ranks(0), two_by_two_ranks(1), two_by_two_ranks(2), two_by_two_ranks(3)}) {
      const Trained trained = train(fixture_job("qwen3") | gradient_step() | half(type) | layout);
      const Tensors gradients = gradients_in("qwen3", trained.weights);
      const Tensors exact = read_tensors(fixture("models/qwen3/gradients"));
      EXPECT_TRUE(tensors_near(gradients, exact, 16 * unit)) << type;
      EXPECT_FALSE(tensors_near(gradients, exact, unit / 16)) << type << " was not used";
    }
  }
}

TEST(HalfPrecision, MastersKeepUpdatesThatTheWorkingWeightsCannotShow) {
  const Flags job = fixture_job("llama") | two_by_two_ranks(2) |
                    Flags{{"optim", "sgd"}, {"learning_rate", "2e-3"}, {"max_steps", "3"}};
  const Tensors start = read_tensors(fixture("models/llama"));
  EXPECT_TRUE(tensors_near(change_between(start, train(job | half("bf16")).weights),
                           change_between(start, train(job).weights), 16 * 0x1p-8));
}

TEST(HalfPrecision, UpdatesReachTheWorkingWeightsOfEveryRank) {
  const Flags job = fixture_job("llama") | Flags{{"learning_rate", "0.01"}, {"max_steps", "5"}};
  const std::vector<double> exact = train(job).losses();
  ASSERT_LT(exact.back(), 0.8 * exact.front());
  for (int stage = 0; stage <= 3; ++stage)
    EXPECT_NEAR(train(job | half("fp16") | two_by_two_ranks(stage)).losses().back() / exact.back(), 1,
                16 * 0x1p-11)
        << stage;
}

TEST(HalfPrecision, NoDelayChangesABit) {
  const Flags job = fixture_job("llama") | half("fp16") | two_by_two_ranks(3) |
                    Flags{{"max_steps", "8"}, {"initial_scale_power", "19"}, {"hysteresis", "1"}};
  const Trained calm = train(job);
  ASSERT_TRUE(calm.steps[0].skipped);
  for (uint64_t seed = 0; seed < 2; ++seed)
    EXPECT_TRUE(train(job, {.delay_seed = seed}).weights == calm.weights);
}

TEST(LossScaler, AnOverflowOnOneRankSkipsTheStepOnAllAndHoldsTheSchedule) {
  const Flags job =
      fixture_job("llama") | half("fp16") | two_by_two_ranks(1) |
      Flags{{"learning_rate", "0.006"}, {"max_steps", "6"}, {"train_sampling_strategy", "sequential"}};
  int64_t step = 1;
  const Trained trained = train(job, overflow_in({2, 3, 5}, step));
  std::vector<double> scales;
  std::vector<long> rates;
  for (const control::StepDone& done : trained.steps) {
    EXPECT_EQ(done.skipped, done.step == 2 || done.step == 3 || done.step == 5);
    scales.push_back(done.loss_scale);
    rates.push_back(std::lround(done.learning_rate * 1000));
  }
  EXPECT_EQ(scales, (std::vector<double>{256, 256, 128, 128, 64, 64}));
  EXPECT_EQ(rates, (std::vector<long>{6, 5, 5, 5, 4, 4}));
  // Every step sees all seven rows in the same order, so a skipped one leaves the next with the same loss.
  EXPECT_EQ(trained.steps[3].loss, trained.steps[1].loss);
  EXPECT_LT(trained.steps[4].loss, trained.steps[3].loss - 0.1);
}

TEST(LossScaler, AnOverflowAtTheSmallestScaleEndsTheRun) {
  int64_t step = 1;
  const Flags job = fixture_job("llama") | half("fp16") | two_by_two_ranks(1) |
                    Flags{{"max_steps", "6"}, {"hysteresis", "1"}, {"min_loss_scale", "128"}};
  const Trained trained = try_training(job, overflow_in({2, 3}, step));
  EXPECT_TRUE(mentions(fmt::format("{}", fmt::join(trained.errors, "\n")),
                       {"step 3 overflows even at min_loss_scale 128", "bf16"}));
}

TEST(LossScaler, ARunThatNeverUpdatedIsNoSuccess) {
  const Trained trained =
      try_training(fixture_job("llama") | half("fp16") | Flags{{"initial_scale_power", "40"}});
  EXPECT_TRUE(mentions(trained.errors.at(0), {"overflowed in all 3 steps", "initial_scale_power"}));
}

}  // namespace
}  // namespace troupe::test
