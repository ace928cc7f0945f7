// global_batch_size and min_processes, alone and beside the other ways to size a step.
#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/gtest.h>

#include "config/generation_shape.hpp"
#include "config/step_schedule.hpp"
#include "tests/config/resolved.hpp"

namespace troupe::test {
namespace {

using MicroBatches = std::pair<int64_t, int64_t>;  // Their size and their number.

MicroBatches micro_batches_of(const Flags& flags) {
  const Settings settings = Resolved(flags).settings;
  return {settings.per_device_train_batch_size, settings.gradient_accumulation_steps};
}

const Flags twelve_rows{{"global_batch_size", "12"}};

TEST(GlobalBatch, SettlesTheMicroBatchAndTheAccumulation) {
  EXPECT_EQ(micro_batches_of(twelve_rows | Flags{{"num_processes", "4"}}), MicroBatches(3, 1));
  EXPECT_EQ(micro_batches_of(twelve_rows), MicroBatches(6, 2));
  EXPECT_EQ(micro_batches_of(twelve_rows | Flags{{"num_processes", "16"}}), MicroBatches(1, 1));
  EXPECT_EQ(micro_batches_of(twelve_rows | Flags{{"num_processes", "10"},
                                                 {"tensor_parallel_size", "2"},
                                                 {"per_device_train_batch_size", "2"}}),
            MicroBatches(2, 2));
  EXPECT_EQ(micro_batches_of(twelve_rows | Flags{{"gradient_accumulation_steps", "1"}}), MicroBatches(12, 1));
  EXPECT_EQ(Resolved(twelve_rows, 3).settings.per_device_train_batch_size, 4);
}

RC_GTEST_PROP(GlobalBatch, EachRowGoesToOneRankAndSharesDifferByOneAtMost, ()) {
  const int64_t rows = *rc::gen::inRange(1, 100);
  const int64_t ranks = *rc::gen::inRange(1, 12);
  const int64_t most = *rc::gen::inRange(1, 12);
  const Flags job{{"global_batch_size", std::to_string(rows)}, {"num_processes", std::to_string(ranks)}};
  const Settings settings =
      Resolved(job | Flags{{"per_device_train_batch_size", std::to_string(most)}}).settings;
  const BatchAssignment step = StepSchedule(settings, Mesh(settings), 1000, 0).training_batch(2);
  RC_ASSERT(step.micro_batches() == settings.gradient_accumulation_steps);
  RC_ASSERT(step.micro_batch_size <= most);
  std::vector<int64_t> shares(ranks);
  int64_t next = rows;
  for (int64_t turn = 0; turn < step.micro_batches() * ranks; ++turn) {
    const Range own = step.rows_of(turn / ranks, turn % ranks);
    RC_ASSERT(own.begin == std::exchange(next, own.end));
    RC_ASSERT(own.size() <= step.micro_batch_size);
    shares[turn % ranks] += own.size();
  }
  RC_ASSERT(next == 2 * rows);
  RC_ASSERT(std::ranges::max(shares) - std::ranges::min(shares) <= 1);

  // A checkpoint's settings state all three.
  RC_ASSERT(
      micro_batches_of(job | Flags{{"per_device_train_batch_size", std::to_string(step.micro_batch_size)},
                                   {"gradient_accumulation_steps", std::to_string(step.micro_batches())}}) ==
      MicroBatches(step.micro_batch_size, step.micro_batches()));
}

TEST(GlobalBatch, AnAccumulationMustAgreeAndIsThenDropped) {
  const Flags job = twelve_rows | Flags{{"num_processes", "2"}, {"per_device_train_batch_size", "2"}};
  const Resolved agreeing(job | Flags{{"gradient_accumulation_steps", "3"}});
  EXPECT_EQ(agreeing.settings.gradient_accumulation_steps, 3);
  EXPECT_FALSE(agreeing.all.contains("gradient_accumulation_steps"));
  EXPECT_TRUE(refuses_job(job | Flags{{"gradient_accumulation_steps", "4"}},
                          {"global_batch_size 12", "2 data-parallel ranks", "up to 6 rows", "make it 3",
                           "global_batch_size 16"}));
  EXPECT_TRUE(refuses_job(twelve_rows | Flags{{"gradient_accumulation_steps", "13"}}, {"make it 12"}));
}

TEST(GlobalBatch, AFlagReplacesTheAccumulationOfAJobFile) {
  const Scratch scratch;
  const Resolved job(
      twelve_rows |
      Flags{{"config",
             scratch.write("job.yaml", "per_device_train_batch_size: 4\ngradient_accumulation_steps: 8\n")}});
  EXPECT_EQ(job.settings.gradient_accumulation_steps, 3);
  EXPECT_TRUE(mentions(job.report(), {"gradient_accumulation_steps (which global_batch_size replaces)"}));
}

TEST(GlobalBatch, MustAgreeWithADeepSpeedFile) {
  const Flags five{{"num_processes", "5"}};
  const Flags twelve{{"deepspeed", R"({"train_batch_size": 12})"}};
  EXPECT_TRUE(refuses_job(five | twelve, {"global_batch_size 12, which need not divide"}));
  EXPECT_EQ(micro_batches_of(five | twelve | twelve_rows), MicroBatches(3, 1));
  EXPECT_TRUE(refuses_job(five | twelve | Flags{{"global_batch_size", "10"}},
                          {"train_batch_size is 12", "global_batch_size 10"}));
  EXPECT_TRUE(refuses_job(
      five | twelve_rows |
          Flags{{"deepspeed", R"({"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": 2})"}},
      {"takes 3 micro-batches"}));
}

TEST(GlobalBatch, SizesAGeneration) {
  const Flags job = twelve_rows | Flags{{"objective", "grpo"},
                                        {"num_generations", "4"},
                                        {"num_processes", "5"},
                                        {"per_device_train_batch_size", "2"}};
  EXPECT_EQ(GenerationShape(Resolved(job).settings).completions, 12);
  EXPECT_EQ(GenerationShape(Resolved(job | Flags{{"steps_per_generation", "4"}}).settings).completions, 24);
  EXPECT_TRUE(refuses_job(job | Flags{{"steps_per_generation", "3"}},
                          {"2 micro-batches make global_batch_size 12", "generation_batch_size 24"}));
  EXPECT_TRUE(refuses_job(job | Flags{{"num_generations", "8"}}, {"or global_batch_size 16"}));
}

TEST(MinProcesses, IsAtMostNumProcesses) {
  EXPECT_TRUE(Resolved({{"min_processes", "2"}}, 4).settings.is_elastic());
  EXPECT_FALSE(Resolved({{"min_processes", "4"}}, 4).settings.is_elastic());
  EXPECT_TRUE(
      refuses_job({{"min_processes", "2"}}, {"min_processes is 2", "only 1 (from the number of devices)"}));
}

}  // namespace
}  // namespace troupe::test
