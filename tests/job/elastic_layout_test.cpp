// A job on any number of ranks has the steps that it has on all of them, and the result of one rank.
#include "job/setup/elastic_layout.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "config/generation_shape.hpp"
#include "core/random.hpp"
#include "job/setup/job_summary.hpp"
#include "model/plan/rank_plan.hpp"
#include "tests/harness/letter_jobs.hpp"
#include "tests/harness/silent_observer.hpp"
#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

struct ElasticJob {
  explicit ElasticJob(const Flags& flags)
      : request{given(flags)},
        setup(request, observer.log()),
        inputs(setup.settings, request, {scratch.path()}, observer) {}

  std::optional<Layout> on(int64_t ranks, const MemoryLimit& limit = {}, Cursor origin = {}) {
    return layout_on(ranks, setup.given, inputs, origin, limit);
  }

  int64_t memory_of(const Layout& layout) const {
    return largest_memory(inputs.model, parse_settings(layout.settings), layout.workload).on_device();
  }

  const Scratch scratch;
  SilentObserver observer;
  const JobRequest request;
  const JobSetup setup;
  JobInputs inputs;
};

Trained train_in(const Layout& layout) {
  Flags flags;
  for (const auto& [name, value] : layout.settings) flags[name] = value.text;
  return train(flags);
}

testing::AssertionResult trains_alike(const Trained& actual, const Trained& expected) {
  const std::vector<double> got = actual.losses();
  const std::vector<double> wanted = expected.losses();
  const auto is_near = [](double one, double other) {
    return std::abs(one - other) <= 10 * fp32_tolerance * std::max(0.1, std::abs(other));
  };
  if (!std::ranges::equal(got, wanted, is_near))
    return testing::AssertionFailure()
           << "the losses are " << testing::PrintToString(got) << ", not " << testing::PrintToString(wanted);
  return tensors_near(actual.weights, expected.weights, fp32_tolerance);
}

MemoryLimit limit_that_admits(int64_t bytes) {
  return {.device = ceil_div(bytes, 95) * 100, .device_is_given = true};
}

TEST(ElasticLayout, OnAllItsRanksAJobKeepsItsSettings) {
  ElasticJob job(fixture_job("llama") |
                 Flags{{"num_processes", "4"}, {"min_processes", "1"}, {"gradient_accumulation_steps", "2"}});
  const GivenSettings settings = job.on(4).value().settings;
  EXPECT_TRUE(std::ranges::equal(settings, job.setup.given, [](const auto& one, const auto& other) {
    return one.first == other.first && one.second.text == other.second.text;
  }));
  EXPECT_FALSE(job.on(4, limit_that_admits(1000)).has_value());
}

TEST(ElasticLayout, KeepsAsMuchOfTheMeshAsDividesTheRanks) {
  ElasticJob job(fixture_job("mixtral") | Flags{{"num_processes", "8"},
                                                {"min_processes", "1"},
                                                {"tensor_parallel_size", "2"},
                                                {"sequence_parallel_size", "2"},
                                                {"expert_parallel_size", "4"}});
  const auto mesh_on = [&](int64_t ranks) {
    const Mesh mesh(parse_settings(job.on(ranks).value().settings));
    return std::vector{mesh.tensor_size(), mesh.sequence_size(), mesh.expert_size()};
  };
  EXPECT_EQ(mesh_on(7), (std::vector<int64_t>{1, 1, 1}));
  EXPECT_EQ(mesh_on(6), (std::vector<int64_t>{2, 1, 3}));
  EXPECT_EQ(mesh_on(4), (std::vector<int64_t>{2, 2, 2}));
  EXPECT_EQ(mesh_on(3), (std::vector<int64_t>{1, 1, 3}));
}

TEST(ElasticLayout, ARandomJobKeepsItsStepsAndFitsTheLimit) {
  const Scratch scratch;
  int searched = 0;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    int draws = 0;
    const auto draw = [&](int64_t low, int64_t high) {
      return low + RandomKey(seed)[draws++].below(high - low + 1);
    };
    const char* objective = std::array{"sft", "dpo", "kto", "reward", "grpo"}.at(seed % 5);
    const int64_t tensor = draw(1, 2);
    const int64_t sequence = draw(1, 2);
    Flags flags = letter_job(scratch, "qwen3", objective) |
                  Flags{{"dataset_name", scratch.write("many.jsonl", letter_rows(objective, 60))},
                        {"num_processes", std::to_string(tensor * sequence * draw(1, 3))},
                        {"tensor_parallel_size", std::to_string(tensor)},
                        {"sequence_parallel_size", std::to_string(sequence)},
                        {"zero_stage", std::to_string(draw(0, 3))},
                        {"per_device_train_batch_size", std::to_string(2 * draw(1, 2))},
                        {"max_steps", "9"}};
    const bool is_global = draw(0, 1) == 1;
    flags[is_global ? "global_batch_size" : "gradient_accumulation_steps"] =
        std::to_string(is_global ? 2 * draw(1, 9) : draw(1, 2));
    if (flags["objective"] == "grpo") flags["num_generations"] = "2";
    if (flags["objective"] == "grpo" && !is_global) flags["steps_per_generation"] = "4";
    ElasticJob job(flags);
    const Settings& own = job.setup.settings;
    const Cursor origin = StepSchedule(own, job.inputs.workload_for(own)).cursor_after(draw(0, 3));
    const StepSchedule wanted(own, job.inputs.workload_for(own, origin));
    const int64_t ranks = draw(1, own.num_processes);
    const Layout roomy = job.on(ranks, {}, origin).value();
    const MemoryLimit limit = limit_that_admits(job.memory_of(roomy) * draw(70, 110) / 100);
    const std::optional<Layout> layout = job.on(ranks, limit, origin);
    ASSERT_TRUE(layout || job.memory_of(roomy) > limit.usable_on_device());
    if (!layout) continue;

    searched += job.memory_of(roomy) > limit.usable_on_device() ? 1 : 0;
    EXPECT_GE(layout->spare_memory, 0);
    EXPECT_EQ(job.memory_of(*layout) + layout->spare_memory, limit.usable_on_device());
    const Settings settings = parse_settings(layout->settings);
    EXPECT_EQ(settings.num_processes, ranks);
    EXPECT_LE(settings.fewest_ranks(), ranks);
    const StepSchedule schedule(settings, layout->workload);
    ASSERT_EQ(schedule.steps(), wanted.steps());
    for (int64_t step = wanted.first_step(); step <= wanted.steps(); ++step) {
      EXPECT_EQ(schedule.training_batch(step).rows, wanted.training_batch(step).rows);
      EXPECT_EQ(schedule.cursor_after(step), wanted.cursor_after(step));
    }
    if (own.goal() != Goal::grpo) continue;
    EXPECT_EQ(GenerationShape(settings).completions, GenerationShape(own).completions);
    EXPECT_GT(layout->workload.sampler.sequences, 0);
  }
  EXPECT_GE(searched, 10);
}

TEST(ElasticLayout, OneThatWasSearchedForHasTheResultOfOneRank) {
  ElasticJob job(fixture_job("llama") | Flags{{"num_processes", "4"},
                                              {"min_processes", "1"},
                                              {"global_batch_size", "7"},
                                              {"optim", "sgd"},
                                              {"learning_rate", "0.1"},
                                              {"max_steps", "2"}});
  const Layout lean = job.on(3, limit_that_admits(job.memory_of(job.on(3).value()) * 2 / 3)).value();
  EXPECT_TRUE(trains_alike(train_in(lean), train_in(job.on(1).value())));
}

struct UnevenJob {
  const char* name;
  const char* model;
  const char* objective;
  Flags flags;
};

// Phi-3 has LongRoPE, which goes by the longest row of a step or of an evaluation.
const std::array uneven_jobs{
    UnevenJob{"packs", "qwen3", "sft", {{"packing", "true"}, {"max_length", "32"}}},
    UnevenJob{"experts", "mixtral", "sft", {{"router_aux_loss_coef", "0.5"}, {"expert_parallel_size", "2"}}},
    UnevenJob{"classifier", "bert", nullptr},
    UnevenJob{"dpo", "phi3", "dpo"},
    UnevenJob{"kto", "phi3", "kto"},
    UnevenJob{"reward", "phi3", "reward"},
    UnevenJob{"grpo",
              "phi3",
              "grpo",
              {{"num_generations", "2"},
               {"generation_batch_size", "10"},
               {"num_generations_eval", "1"},
               {"max_completion_length", "4"},
               {"beta", "0.2"},
               {"share_prompts", "true"}}}};

class UnevenBatch : public testing::TestWithParam<size_t> {};

// Of 5 rows, two ranks have 2 + 1 and 2 + 0. One of six ranks has none.
TEST_P(UnevenBatch, GivesTheResultOfOneRank) {
  const Scratch scratch;
  const UnevenJob& kind = uneven_jobs.at(GetParam());
  Flags flags =
      fixture_job(kind.model) | Flags{{"optim", "sgd"}, {"learning_rate", "0.1"}, {"max_steps", "2"}};
  if (kind.objective != nullptr) {
    flags = letter_job(scratch, kind.model, kind.objective) |
            Flags{{"eval_dataset_name", scratch.write("held-out.jsonl", letter_rows(kind.objective, 5, 7))},
                  {"per_device_eval_batch_size", "1"}};
  }
  ElasticJob job(
      flags | kind.flags |
      Flags{{"num_processes", "6"}, {"min_processes", "1"}, {"zero_stage", "3"}, {"global_batch_size", "5"}});
  const Trained expected = train_in(job.on(1).value());
  EXPECT_TRUE(trains_alike(train_in(job.on(6).value()), expected));
  Layout two = job.on(2).value();
  two.settings["per_device_train_batch_size"].text = "2";
  EXPECT_TRUE(trains_alike(train_in(two), expected));
}

INSTANTIATE_TEST_SUITE_P(, UnevenBatch, testing::Range<size_t>(0, uneven_jobs.size()),
                         [](const auto& test) { return uneven_jobs.at(test.param).name; });

TEST(BatchLine, TellsEachRanksShare) {
  const auto line_on = [](const char* ranks, const char* rows) {
    const Settings settings = settings_of({{"global_batch_size", rows}, {"num_processes", ranks}});
    return batch_line(settings, StepSchedule(settings, Mesh(settings), 100, 0), false);
  };
  EXPECT_EQ(line_on("4", "12"), "Batch:  12 rows = 3 per device x 1 accumulated x 4 data ranks");
  EXPECT_EQ(line_on("5", "12"),
            "Batch:  12 rows, 2 or 3 on each of 5 data ranks, as 1 accumulated x at most 3 per device");
  EXPECT_EQ(line_on("2", "18"),
            "Batch:  18 rows, 9 on each of 2 data ranks, as 2 accumulated x at most 5 per device");
}

}  // namespace
}  // namespace troupe::test
