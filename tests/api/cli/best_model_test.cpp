// load_best_model_at_end, on a job whose held-out loss falls and then rises.
#include <csignal>

#include "tests/api/cli/saving_fixture.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

class BestModel : public SavingJobs {
 protected:
  Json state(const std::string& name) const {
    return read_json_object(scratch_ / name / "trainer_state.json");
  }

  // Among the saved steps, by the log alone.
  Json lowest_entry(const std::string& name, int64_t save_steps = 2) const {
    std::vector<Json> entries = logged(scratch_ / name, "eval_loss");
    std::erase_if(entries, [&](const Json& entry) { return entry["step"].get<int64_t>() % save_steps != 0; });
    return *std::ranges::min_element(entries, {},
                                     [](const Json& entry) { return entry["eval_loss"].get<double>(); });
  }

  // The rate is constant, so a shorter job passes through the same weights.
  testing::AssertionResult has_weights_of_step(const std::string& name, int64_t step,
                                               const Flags& more = {}) const {
    const Flags shorter{{"max_steps", std::to_string(step)}};
    fs::remove_all(scratch_ / "shorter");
    if (testing::AssertionResult ran = succeeds("shorter", plain_ | more | shorter); !ran) return ran;
    return testing::AssertionResult(read_tensors(scratch_ / name) == read_tensors(scratch_ / "shorter"));
  }

  // Training first teaches that 2 follows 1, and then that 3 does.
  std::string rows() const {
    std::string text;
    for (int row = 0; row < 24; ++row) text += fmt::format("{{\"input_ids\": [1, {}]}}\n", row < 8 ? 2 : 3);
    return scratch_.write("rows.jsonl", text);
  }

  const Flags plain_{{"dataset_name", rows()},
                     {"eval_dataset_name",
                      scratch_.write("held.jsonl", R"({"input_ids": [1, 2, 2], "labels": [-100, 2, -100]})")},
                     {"train_sampling_strategy", "sequential"},
                     {"lr_scheduler_type", "constant"},
                     {"max_steps", "12"},
                     {"eval_strategy", "steps"},
                     {"eval_steps", "2"},
                     {"save_steps", "2"},
                     {"save_total_limit", "1"}};
  const Flags best_ = plain_ | Flags{{"load_best_model_at_end", "true"}};
};

TEST_F(BestModel, IsKeptAndSavedUnderEveryWayOfSaving) {
  const Flags split{{"num_processes", "4"},
                    {"tensor_parallel_size", "2"},
                    {"zero_stage", "3"},
                    {"per_device_train_batch_size", "1"}};
  for (const Flags& variant : {Flags{}, split | Flags{{"save_dtype", "bfloat16"}},
                               Flags{{"save_only_model", "true"}, {"save_dtype", "float16"}}}) {
    ASSERT_TRUE(succeeds("out", best_ | variant, {"which had the best eval_loss"}));
    const Json lowest = lowest_entry("out");
    const int64_t step = lowest["step"];
    ASSERT_TRUE(step > 2 && step < 10) << step;
    const std::string name = fmt::format("checkpoint-{}", step);
    EXPECT_EQ(checkpoints("out"), (Names{name, "checkpoint-12"}));
    for (const std::string& folder : {std::string("out"), "out/" + name}) {
      EXPECT_EQ(state(folder)["best_global_step"], step);
      EXPECT_EQ(state(folder)["best_metric"], lowest["eval_loss"]);
      EXPECT_EQ(state(folder)["best_model_checkpoint"], (scratch_ / "out" / name).string());
    }
    EXPECT_TRUE(has_weights_of_step("out", step, variant));
    fs::remove_all(scratch_ / "out");
  }
}

TEST_F(BestModel, MayBeAnAdapter) {
  const Flags lora{{"use_peft", "true"}, {"model_name_or_path", fixture("models/gpt2")}};
  for (const Flags& variant : {lora, lora | Flags{{"save_only_model", "true"}}}) {
    ASSERT_TRUE(succeeds("out", best_ | variant));
    const int64_t step = lowest_entry("out")["step"];
    EXPECT_LT(step, 12);
    EXPECT_TRUE(fs::exists(scratch_ / "out/adapter_model.safetensors"));
    EXPECT_TRUE(has_weights_of_step("out", step, variant));
    fs::remove_all(scratch_ / "out");
  }
}

TEST_F(BestModel, OfAClassifierMayBeChosenByItsScores) {
  std::string text;
  for (int row = 0; row < 24; ++row) text += fmt::format("\"[1, 2]\",{}\n", row < 8 ? 1 : 0);
  const Flags classifying{
      {"model_name_or_path", fixture("models/bert")},
      {"ignore_mismatched_sizes", "true"},
      {"learning_rate", "0.03"},
      {"dataset_name", scratch_.write("rows.csv", "input_ids,label\n" + text)},
      {"eval_dataset_name", scratch_.write("held.csv", "input_ids,label\n\"[1, 2, 2]\",1")}};
  for (const std::string metric : {"accuracy", "f1"}) {
    ASSERT_TRUE(succeeds(metric, best_ | classifying | Flags{{"metric_for_best_model", metric}}));
    const std::string key = "eval_" + metric;
    const std::vector<Json> entries = logged(scratch_ / metric, key);
    const auto first = std::ranges::find_if(entries, [&](const Json& entry) { return entry[key] == 1; });
    ASSERT_NE(first, entries.end());
    EXPECT_EQ(entries.back()[key], 0);
    EXPECT_EQ(state(metric)["best_metric"], 1);
    EXPECT_EQ(state(metric)["best_global_step"], first->at("step"));
    EXPECT_TRUE(has_weights_of_step(metric, first->at("step"), classifying));
  }
}

TEST_F(BestModel, IsAmongTheSavedSteps) {
  ASSERT_TRUE(succeeds("out", best_ | Flags{{"eval_steps", "1"}, {"save_steps", "6"}}));
  EXPECT_NE(lowest_entry("out", 1)["step"], 6);
  EXPECT_EQ(state("out")["best_global_step"], 6);
  EXPECT_TRUE(has_weights_of_step("out", 6));
}

TEST_F(BestModel, GreaterMayBeBetterAndAMetricAloneChangesNoWeight) {
  ASSERT_TRUE(succeeds("out", best_ | Flags{{"greater_is_better", "true"}, {"max_steps", "4"}}));
  EXPECT_EQ(state("out")["best_global_step"], 2);
  ASSERT_TRUE(succeeds("tracked", plain_ | Flags{{"metric_for_best_model", "eval_loss"}}));
  EXPECT_EQ(state("tracked")["best_global_step"], lowest_entry("tracked")["step"]);
  EXPECT_EQ(checkpoints("tracked").size(), 2);
  EXPECT_TRUE(has_weights_of_step("tracked", 12));
  EXPECT_TRUE(state("shorter").at("best_metric").is_null());
}

TEST_F(BestModel, SurvivesResumingInPlaceAndElsewhere) {
  ASSERT_TRUE(succeeds("unbroken", best_));
  ASSERT_TRUE(succeeds("out", best_ | Flags{{"max_steps", "10"}}));
  ASSERT_TRUE(succeeds("elsewhere", best_ | from("out/checkpoint-10/")));
  EXPECT_TRUE(are_identical("elsewhere", "unbroken"));
  ASSERT_TRUE(succeeds("elsewhere", best_ | latest_));
  EXPECT_TRUE(are_identical("elsewhere", "unbroken"));
  ASSERT_TRUE(succeeds("out", best_ | latest_));
  EXPECT_TRUE(are_identical("out", "unbroken"));
  EXPECT_EQ(checkpoints("out"), checkpoints("unbroken"));
  EXPECT_EQ(state("elsewhere")["best_model_checkpoint"], state("out")["best_model_checkpoint"]);

  ASSERT_TRUE(succeeds("out", best_ | Flags{{"overwrite_output_dir", "true"},
                                            {"resume_from_checkpoint", "false"},
                                            {"save_total_limit", "9"}}));
  EXPECT_TRUE(succeeds("elsewhere", best_ | latest_, {"is now of another run"}));
}

TEST_F(BestModel, SurvivesARestartAndAStop) {
  const Flags longer = best_ | Flags{{"max_steps", "400"}, {"save_steps", "4"}, {"log_level", "debug"}};
  ASSERT_TRUE(succeeds("unbroken", longer));
  Running running(command("train", job("out", longer)));
  running.await_message("Saved checkpoint-12");
  ::kill(running.rank_process(0), SIGKILL);
  running.await_message("Resuming from");
  running.await_message("Saved checkpoint-100");
  ::kill(running.id(), SIGTERM);
  running.wait();
  ASSERT_TRUE(succeeds("out", longer | latest_));
  EXPECT_TRUE(are_identical("out", "unbroken"));
  EXPECT_EQ(checkpoints("out"), checkpoints("unbroken"));
  EXPECT_LT(state("out")["best_global_step"], 400);
}

TEST_F(BestModel, ADamagedOneGivesWayToTheNextBest) {
  const Flags keeping_all{{"save_total_limit", "9"}};
  ASSERT_TRUE(succeeds("out", best_ | keeping_all));
  const int64_t lost = state("out")["best_global_step"];
  damage(fmt::format("out/checkpoint-{}/rank-00000.safetensors", lost));
  ASSERT_TRUE(succeeds("out", best_ | keeping_all | latest_, {"best checkpoint so far is lost", "damaged"}));
  const int64_t next = state("out")["best_global_step"];
  EXPECT_EQ(std::abs(next - lost), 2);
  EXPECT_TRUE(has_weights_of_step("out", next));
}

TEST_F(BestModel, AJobThatCouldNotFindItIsRefused) {
  EXPECT_TRUE(is_refused("out", {{"load_best_model_at_end", "true"}}, {"load_best_model_at_end", "eval"}));
  EXPECT_TRUE(is_refused("out", best_ | Flags{{"save_strategy", "no"}}, {"save_strategy"}));
  EXPECT_TRUE(is_refused("out", best_ | Flags{{"save_steps", "3"}}, {"save_steps", "multiple"}));
  EXPECT_TRUE(is_refused("out", best_ | Flags{{"metric_for_best_model", "f1"}}, {"f1", "classifier"}));
  EXPECT_TRUE(is_refused("out", best_ | Flags{{"metric_for_best_model", "bleu"}}, {"bleu", "accuracy"}));
  EXPECT_FALSE(fs::exists(scratch_ / "out"));
}

TEST_F(BestModel, ItsFiguresAreTheResults) {
  Words words = command("train", job("out", best_));
  words.emplace_back("--json");
  const Ended ended = run_program(words);
  ASSERT_EQ(ended.status, 0) << ended.messages;
  EXPECT_EQ(Json::parse(ended.output)["eval_loss"], lowest_entry("out")["eval_loss"]);
}

TEST_F(BestModel, EarlyStoppingEndsAtTheSameStepInEveryLayoutAndAfterAResume) {
  const Flags patient = best_ | Flags{{"max_steps", "400"}, {"early_stopping_patience", "2"}};
  const Flags split{
      {"num_processes", "4"}, {"tensor_parallel_size", "2"}, {"per_device_train_batch_size", "1"}};
  for (const Flags& variant : {Flags{}, split | Flags{{"save_strategy", "best"}}}) {
    fs::remove_all(scratch_ / "out");
    ASSERT_TRUE(succeeds("out", patient | variant, {"Stopping early, after 2 evaluations"}));
    const int64_t best = lowest_entry("out")["step"];
    EXPECT_EQ(state("out")["global_step"], best + 4);
    EXPECT_TRUE(has_weights_of_step("out", best, variant.empty() ? Flags{} : split));
    ASSERT_TRUE(succeeds("out", patient | variant | latest_));
    EXPECT_EQ(state("out")["global_step"], best + 4);
    EXPECT_EQ(state("out")["best_global_step"], best);
  }
}

TEST_F(BestModel, EarlyStoppingKeepsTheBestBetweenCheckpoints) {
  ASSERT_TRUE(succeeds(
      "out", best_ | Flags{{"max_steps", "400"}, {"early_stopping_patience", "2"}, {"save_steps", "500"}}));
  EXPECT_TRUE(has_weights_of_step("out", lowest_entry("out")["step"]));
}

TEST_F(BestModel, AnImprovementWithinTheThresholdDoesNotCount) {
  ASSERT_TRUE(
      succeeds("out", plain_ | Flags{{"early_stopping_patience", "1"}, {"early_stopping_threshold", "100"}}));
  EXPECT_EQ(state("out")["global_step"], 4);
  EXPECT_TRUE(
      is_refused("other", {{"early_stopping_patience", "1"}}, {"early_stopping_patience needs evaluations"}));
}

TEST_F(BestModel, SaveStrategyBestSavesOnlyImprovements) {
  ASSERT_TRUE(succeeds("out", plain_ | Flags{{"save_strategy", "best"}, {"save_total_limit", "0"}}));
  Names improvements;
  double lowest = 1e9;
  for (const Json& entry : logged(scratch_ / "out", "eval_loss")) {
    if (entry["eval_loss"] >= lowest) continue;
    lowest = entry["eval_loss"];
    improvements.insert(fmt::format("checkpoint-{}", entry["step"].get<int64_t>()));
  }
  EXPECT_LT(improvements.size(), 6);
  EXPECT_EQ(checkpoints("out"), improvements);
}

}  // namespace
}  // namespace troupe::test
