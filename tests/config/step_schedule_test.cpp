#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <nlohmann/json.hpp>

#include "config/rate_schedule.hpp"
#include "config/step_schedule.hpp"
#include "io/json_file.hpp"
#include "tests/support/files.hpp"
#include "tests/support/flags.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

using Steps = std::vector<int64_t>;

StepSchedule schedule_of(const Flags& flags, int64_t train_rows, int64_t eval_rows = 0) {
  const Settings settings = settings_of(flags);
  return {settings, Mesh(settings), train_rows, eval_rows};
}

Steps evaluations(const Flags& flags) {
  const StepSchedule schedule = schedule_of(flags | Flags{{"eval_split", "0.1"}, {"max_steps", "7"}}, 24, 3);
  Steps steps;
  for (int64_t step = 0; step <= schedule.steps(); ++step) {
    if (schedule.evaluates_after(step)) steps.push_back(step);
  }
  return steps;
}

TEST(Mesh, PutsTensorRanksSideBySide) {
  const Mesh mesh(settings_of({{"num_processes", "6"}, {"tensor_parallel_size", "2"}}));
  EXPECT_EQ(mesh.group(GroupKind::tensor, 3).members, (Steps{2, 3}));
  EXPECT_EQ(mesh.group(GroupKind::data, 3).members, (Steps{1, 3, 5}));
  EXPECT_EQ(mesh.group(GroupKind::data, 3).index, 1);
  EXPECT_EQ(mesh.group(GroupKind::world, 3).size(), 6);
}

TEST(Mesh, SaysWhichSizesWouldFit) {
  EXPECT_TRUE(refuses(
      [] {
        Mesh(settings_of({{"num_processes", "6"}, {"tensor_parallel_size", "4"}}));
      },
      {"tensor_parallel_size 4", "num_processes 6", "num_processes 8", "1 or 2 or 3 or 6"}));
}

TEST(StepSchedule, CountsOnlyDataRanksInTheGlobalBatch) {
  const StepSchedule schedule = schedule_of({{"num_processes", "8"},
                                             {"tensor_parallel_size", "2"},
                                             {"per_device_train_batch_size", "2"},
                                             {"gradient_accumulation_steps", "2"}},
                                            100);
  EXPECT_EQ(schedule.global_batch(), 16);
  EXPECT_EQ(schedule.steps_per_epoch(), 7);
  EXPECT_EQ(schedule.steps(), 21);
}

TEST(StepSchedule, DealsEveryRowOfAnEpochOnceAndInOrder) {
  EXPECT_TRUE(rc::check([] {
    const auto any = [](int most) { return std::to_string(*rc::gen::inRange(1, most + 1)); };
    const int64_t rows = *rc::gen::inRange(1, 200);
    const StepSchedule schedule = schedule_of({{"num_processes", any(5)},
                                               {"per_device_train_batch_size", any(6)},
                                               {"gradient_accumulation_steps", any(4)}},
                                              rows);
    int64_t next = 0;
    for (int64_t step = schedule.steps_per_epoch() + 1; schedule.epoch_of(step) == 1; ++step) {
      const BatchAssignment batch = schedule.training_batch(step);
      for (int64_t turn = 0; turn < batch.micro_batches() * batch.ranks; ++turn) {
        const Range share = batch.rows_of(turn / batch.ranks, turn % batch.ranks);
        RC_ASSERT(share.begin == next && share.size() <= batch.micro_batch_size);
        next = share.end;
      }
    }
    RC_ASSERT(next == rows);
  }));
}

TEST(StepSchedule, RoundsFractionsUpAsTransformersDoes) {
  EXPECT_EQ(schedule_of({{"max_steps", "6"}, {"warmup_steps", "0.25"}}, 9).warmup_steps(), 2);
  EXPECT_EQ(schedule_of({{"max_steps", "6"}, {"warmup_ratio", "0.25"}}, 9).warmup_steps(), 2);
  EXPECT_EQ(schedule_of({{"num_train_epochs", "0.5"}}, 24).steps(), 2);
  EXPECT_TRUE(schedule_of({{"max_steps", "10"}, {"logging_steps", "0.25"}}, 9).logs_after(3));
  EXPECT_TRUE(refuses([] { schedule_of({{"logging_steps", "2.5"}}, 9); }, {"logging_steps", "2.5"}));
}

TEST(StepSchedule, DropsOnlyAShortGlobalBatch) {
  EXPECT_EQ(schedule_of({{"dataloader_drop_last", "true"}}, 23).steps_per_epoch(), 2);
  EXPECT_TRUE(refuses(
      [] {
        schedule_of({{"dataloader_drop_last", "true"}}, 7);
      },
      {"7 training rows", "global batch is 8"}));
}

TEST(StepSchedule, EvaluatesWhenAsked) {
  EXPECT_EQ(evaluations({}), (Steps{0, 7}));
  EXPECT_EQ(evaluations({{"eval_on_start", "false"}}), Steps{7});
  EXPECT_EQ(evaluations({{"eval_strategy", "no"}}), Steps{});
  EXPECT_EQ(evaluations({{"eval_strategy", "epoch"}}), (Steps{3, 6, 7}));
  EXPECT_EQ(evaluations({{"eval_strategy", "steps"}, {"logging_steps", "4"}, {"eval_on_start", "true"}}),
            (Steps{0, 4, 7}));
  EXPECT_EQ(evaluations({{"eval_steps", "5"}}), (Steps{0, 5, 7}));
}

TEST(RateSchedule, MatchesTransformers) {
  const Json cases = Json::parse(read_file(fixture("models/schedules.json")));
  ASSERT_GE(cases.size(), 9);
  for (const Json& expected : cases) {
    const Settings settings = settings_of({{"lr_scheduler_type", expected["lr_scheduler_type"]},
                                           {"lr_scheduler_kwargs", expected["lr_scheduler_kwargs"].dump()},
                                           {"learning_rate", expected["learning_rate"].dump()}});
    const RateSchedule rate = make_rate_schedule(settings, expected["warmup_steps"], expected["total_steps"]);
    for (size_t update = 0; update < expected["rates"].size(); ++update) {
      ASSERT_NEAR(rate(update), expected["rates"][update].get<double>(), 1e-17)
          << update << " of " << expected;
    }
  }
}

TEST(RateSchedule, RefusesOptionsThatItWouldIgnoreOrLacks) {
  const auto making = [](const char* type, const char* options) {
    return [=] {
      make_rate_schedule(settings_of({{"lr_scheduler_type", type}, {"lr_scheduler_kwargs", options}}), 0, 10);
    };
  };
  EXPECT_TRUE(refuses(making("cosine", R"({"min_lr": 1e-6})"), {"min_lr", "only num_cycles"}));
  EXPECT_TRUE(refuses(making("cosine_with_min_lr", ""), {"min_lr_rate"}));
  EXPECT_TRUE(refuses(making("warmup_stable_decay", ""), {"num_decay_steps"}));
  EXPECT_TRUE(refuses(making("polynomial", R"({"lr_end": 1})"), {"lr_end"}));
}

TEST(StepSchedule, FromAnyCursorItDealsEachRemainingRowOnceAndCountsItsSaves) {
  EXPECT_TRUE(rc::check([] {
    const auto any = [](int64_t least, int64_t most) {
      return *rc::gen::resize(100, rc::gen::inRange(least, most + 1));
    };
    const int64_t rows = any(1, 30);
    const auto schedule = [&](int64_t batch, Cursor origin) {
      const Settings settings = settings_of({{"per_device_train_batch_size", std::to_string(batch)},
                                             {"save_steps", std::to_string(any(1, 5))},
                                             {"save_strategy", any(0, 1) == 0 ? "steps" : "epoch"}});
      return StepSchedule(settings, {.train_rows = rows, .origin = origin});
    };
    int64_t taken = 0;
    Cursor cursor;
    for (int leg = 0; leg < 3; ++leg) {
      const StepSchedule current = schedule(any(1, 9), cursor);
      const int64_t last = leg == 2 ? current.steps() : any(cursor.step, current.steps());
      int64_t saves = 0;
      for (int64_t step = current.first_step(); step <= current.steps(); ++step)
        saves += current.saves_after(step) ? 1 : 0;
      RC_ASSERT(saves == current.saves());
      for (int64_t step = current.first_step(); step <= last; ++step) {
        const Range batch = current.training_batch(step).rows;
        RC_ASSERT(!batch.empty() && current.epoch_of(step) * rows + batch.begin == taken);
        taken += batch.size();
      }
      cursor = current.cursor_after(last);
    }
    RC_ASSERT(taken == 3 * rows);
  }));
}

}  // namespace
}  // namespace troupe::test
