#include <gtest/gtest.h>

#include "config/declarations.hpp"
#include "config/objectives.hpp"
#include "config/yaml_settings.hpp"
#include "tests/support/files.hpp"
#include "tests/support/flags.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

testing::AssertionResult refuses_flags(const Flags& flags, std::initializer_list<std::string_view> parts) {
  return refuses([&] { settings_of(flags); }, parts);
}

TEST(Settings, HaveTheDefaultsOfTransformers) {
  const Settings settings = settings_of({});
  EXPECT_EQ(settings.learning_rate, 5e-5);
  EXPECT_EQ(settings.per_device_train_batch_size, 8);
  EXPECT_EQ(settings.num_train_epochs, 3);
  EXPECT_EQ(settings.max_length, std::nullopt);
  EXPECT_EQ(settings.logging_steps, 10);
}

TEST(Settings, EveryDefaultPassesItsOwnCheck) {
  for (const Declaration& setting : declarations()) {
    if (setting.default_text().empty()) continue;
    const auto is_taken_by = [&](std::string_view objective) {
      const Flags flags{{std::string(setting.name), setting.default_text()}};
      return !refuses_flags(Flags{{"objective", std::string(objective)}} | flags, {});
    };
    const bool is_of_some_objectives = setting.group == "Objective" || setting.group == "GRPO";
    EXPECT_TRUE(is_of_some_objectives ? std::ranges::any_of(objective_names, is_taken_by)
                                      : is_taken_by("sft"))
        << setting.name;
  }
}

TEST(Settings, TakeValuesAsPeopleWriteThem) {
  const Settings settings = settings_of(
      {{"max_steps", "1e3"}, {"use_cpu", "True"}, {"learning_rate", "3.0e-6"}, {"data_seed", "7"}});
  EXPECT_EQ(settings.max_steps, 1000);
  EXPECT_TRUE(settings.use_cpu);
  EXPECT_EQ(settings.learning_rate, 3e-6);
  EXPECT_EQ(settings.data_seed, 7);
}

TEST(Settings, AnUnknownNameGetsItsNearestMatch) {
  EXPECT_TRUE(refuses_flags({{"lerning_rate", "1"}}, {"lerning_rate", "learning_rate"}));
  EXPECT_TRUE(refuses_flags({{"epochs", "1"}}, {"num_train_epochs"}));
  EXPECT_TRUE(refuses_flags({{"batch_size", "1"}}, {"nearest is per_device_train_batch_size"}));
  EXPECT_TRUE(refuses_flags({{"grad_accum", "1"}}, {"nearest is gradient_accumulation_steps"}));
  for (const char* name : {"gamma", "priority"})
    EXPECT_TRUE(refuses_flags({{name, "1"}}, {"is not a setting of troupe; `troupe train --help`"})) << name;
}

TEST(Settings, ABadValueIsNamedWithItsOriginAndItsLimit) {
  EXPECT_TRUE(refuses_flags({{"zero_stage", "4"}}, {"zero_stage", "'4'", "the test", "no more than 3"}));
  EXPECT_TRUE(refuses_flags({{"max_steps", "2.5"}}, {"whole number"}));
  EXPECT_TRUE(refuses_flags({{"learning_rate", "nan"}}, {"learning_rate", "a number"}));
  EXPECT_TRUE(refuses_flags({{"learning_rate", "1e-4x"}}, {"1e-4x"}));
  EXPECT_TRUE(refuses_flags({{"adam_beta2", "1"}}, {"below 1"}));
  EXPECT_TRUE(refuses_flags({{"num_train_epochs", "0"}}, {"above 0"}));
  EXPECT_TRUE(refuses_flags({{"optim", "lion"}}, {"lion", "adamw_torch", "sgd"}));
  EXPECT_TRUE(refuses_flags({{"use_cpu", "maybe"}}, {"true or false"}));
  EXPECT_TRUE(refuses_flags({{"output_dir", ""}}, {"output_dir"}));
  EXPECT_TRUE(refuses_flags({{"device_memory", "lots"}}, {"device_memory", "96GB"}));
}

TEST(Settings, EvaluationNeedsExactlyOneSourceOfRows) {
  EXPECT_TRUE(refuses_flags({{"eval_strategy", "epoch"}}, {"eval_dataset_name", "eval_split"}));
  EXPECT_TRUE(refuses_flags({{"eval_split", "0.1"}, {"eval_dataset_name", "x"}}, {"drop one"}));
  EXPECT_NO_THROW(settings_of({{"eval_strategy", "no"}, {"eval_steps", "400"}}));
}

TEST(JobFile, KeepsTextAndLineNumbers) {
  const Scratch scratch;
  Refusals refusals;
  const GivenSettings settings = read_job_file(
      scratch.write(
          "job.yaml",
          "# A job\neval_strategy: no\nmax-length: 64\ndata_seed:\nlr_scheduler_kwargs:\n  min_lr: 1e-6\n"),
      refusals);
  EXPECT_TRUE(refusals.empty());
  EXPECT_EQ(settings.size(), 3);
  EXPECT_EQ(settings.at("eval_strategy").text, "no");
  EXPECT_TRUE(settings.at("max_length").origin.ends_with("job.yaml:3"));
  EXPECT_EQ(read_yaml_map(settings.at("lr_scheduler_kwargs").text, "").at("min_lr").text, "1e-6");
}

TEST(JobFile, RefusesWhatItCouldOnlyMisread) {
  const auto reading = [](const char* text) { return [=] { read_yaml_map(text, "job.yaml"); }; };
  EXPECT_TRUE(refuses(reading("seed: 1\nseed: 2"), {"job.yaml:2", "job.yaml:1"}));
  EXPECT_TRUE(refuses(reading("seed: [1, 2]"), {"job.yaml:1", "one value"}));
  const Scratch scratch;
  EXPECT_TRUE(refuses_flags({{"config", scratch.write("job.yaml", "output_dir: {a: b}")}}, {"not a map"}));
  EXPECT_TRUE(refuses_flags({{"config", scratch.write("job.yaml", "lerning_rate:")}}, {"learning_rate"}));
  EXPECT_TRUE(refuses(reading("- seed"), {"one map"}));
  EXPECT_TRUE(refuses(reading("seed: 1\n---\nseed: 2"), {"one map"}));
  EXPECT_TRUE(refuses(reading("seed: {"), {"not valid YAML"}));
}

}  // namespace
}  // namespace troupe::test
