// What follows a run: its checkpoints as models, evaluate, predict, and the files that describe it.
#include <sstream>

#include "tests/api/cli/saving_fixture.hpp"

namespace troupe::test {
namespace {

class Using : public SavingJobs {
 protected:
  static Json answer(const std::string& name, const Flags& flags) {
    Words words = command(name, flags);
    words.emplace_back("--json");
    const Ended ended = run_program(words);
    if (ended.status != 0) throw std::runtime_error(ended.messages);
    return Json::parse(ended.output);
  }

  Ended export_of(const std::string& checkpoint) const {
    return run_program(command(
        "export", {{"model_name_or_path", scratch_ / checkpoint}, {"output_dir", scratch_ / "exported"}}));
  }

  Flags rows_for(const std::string& family, const std::string& model) const {
    return {{"model_name_or_path", scratch_ / model},
            {"dataset_name", held_out(family).at("eval_dataset_name")},
            {"use_cpu", "true"}};
  }

  Flags held_out(const std::string& family) const { return holding_out(fixture_job(family), scratch_); }

  std::vector<Json> predictions() const {
    std::istringstream lines(read_file(scratch_ / "labels.jsonl"));
    std::vector<Json> rows;
    for (std::string line; std::getline(lines, line);) rows.push_back(Json::parse(line));
    return rows;
  }

  const Flags constant_{{"lr_scheduler_type", "constant"}};
  const Flags lora_{{"use_peft", "true"}, {"lora_target_modules", "all-linear"}};
  const std::vector<Flags> layouts_{{{"num_processes", "3"},
                                     {"zero_stage", "3"},
                                     {"offload_param_device", "cpu"},
                                     {"per_device_eval_batch_size", "1"}},
                                    {{"num_processes", "4"},
                                     {"tensor_parallel_size", "2"},
                                     {"sequence_parallel_size", "2"},
                                     {"per_device_eval_batch_size", "3"}}};
};

TEST_F(Using, AnExportedCheckpointIsWhatAShorterRunSaves) {
  for (const Flags& variant : {Flags{{"num_processes", "2"}, {"zero_stage", "3"}, {"save_dtype", "bfloat16"}},
                               lora_, Flags{{"save_only_model", "true"}}}) {
    for (const char* name : {"long", "short", "exported"}) std::filesystem::remove_all(scratch_ / name);
    ASSERT_TRUE(succeeds("long", constant_ | variant));
    ASSERT_TRUE(succeeds("short", constant_ | variant | Flags{{"max_steps", "5"}, {"save_strategy", "no"}}));
    ASSERT_TRUE(ends_with(0, export_of("long/checkpoint-5"), {}));
    Names files = names_in(scratch_ / "short");
    for (const char* name : {"README.md", "job.yaml", "trainer_state.json"}) EXPECT_EQ(files.erase(name), 1);
    ASSERT_EQ(names_in(scratch_ / "exported"), files);
    for (const std::string& name : files)
      EXPECT_TRUE(read_file(scratch_ / "exported" / name) == read_file(scratch_ / "short" / name)) << name;
  }
}

TEST_F(Using, ADamagedCheckpointIsNotExported) {
  ASSERT_TRUE(succeeds("out"));
  damage("out/checkpoint-5/rank-00000.safetensors");
  EXPECT_TRUE(ends_with(2, export_of("out/checkpoint-5"), {"rank-00000.safetensors", "damaged"}));
  damage("out/checkpoint-10/model-files/config.json");
  EXPECT_TRUE(ends_with(2, export_of("out/checkpoint-10"), {"config.json", "damaged"}));
  EXPECT_TRUE(ends_with(2, export_of("out"), {"manifest.json", "checkpoint-500"}));
  EXPECT_FALSE(std::filesystem::exists(scratch_ / "exported"));
}

TEST_F(Using, TrainingAndPlanningTakeACheckpoint) {
  ASSERT_TRUE(succeeds("out"));
  ASSERT_TRUE(succeeds("from_model", {{"model_name_or_path", scratch_ / "out"}}));
  const Flags checkpoint{{"model_name_or_path", scratch_ / "out/checkpoint-10"}};
  ASSERT_TRUE(succeeds("from_checkpoint", checkpoint));
  EXPECT_TRUE(are_identical("from_model", "from_checkpoint"));
  EXPECT_TRUE(ends_with(0, run_program(command("plan", job("planned", checkpoint))), {}));
}

TEST_F(Using, AnAdaptersCheckpointGeneratesWhatItsMergedModelDoes) {
  ASSERT_TRUE(succeeds("out", lora_ | Flags{{"learning_rate", "0.1"}}));
  const std::string checkpoint = scratch_ / "out/checkpoint-10";
  ASSERT_TRUE(ends_with(0,
                        run_program(command("merge", {{"adapter_name_or_path", checkpoint},
                                                      {"output_dir", scratch_ / "merged"}})),
                        {}));
  const auto generated = [](const std::string& model) {
    return answer("generate",
                  {{"model_name_or_path", model}, {"input_ids", "1,5,9"}, {"max_new_tokens", "8"}});
  };
  EXPECT_EQ(generated(checkpoint), generated(scratch_ / "merged"));
  EXPECT_NE(generated(checkpoint), generated(job("out").at("model_name_or_path")));
}

TEST_F(Using, EvaluateGivesTheRunsOwnLossInEveryLayout) {
  for (const Flags& variant : {Flags{}, lora_}) {
    std::filesystem::remove_all(scratch_ / "out");
    const double loss =
        answer("train", job("out", held_out("qwen3") | variant |
                                       Flags{{"max_steps", "5"}, {"save_strategy", "steps"}}))["eval_loss"];
    EXPECT_NEAR(answer("evaluate", rows_for("qwen3", "out"))["eval_loss"].get<double>(), loss, 1e-6);
    for (const Flags& layout : layouts_)
      EXPECT_NEAR(
          answer("evaluate", rows_for("qwen3", "out/checkpoint-5") | layout)["eval_loss"].get<double>(), loss,
          1e-5);
  }
}

TEST_F(Using, EvaluateTakesTheJobFileOfAMixtureOrOfAContinuedAdapter) {
  scratch_.write("set/train.jsonl", R"({"input_ids": [1, 2, 3]})");
  scratch_.write("set/test.jsonl", R"({"input_ids": [4, 5, 6]})");
  Flags flags =
      job("first", lora_ | Flags{{"dataset_mixture", Json::array({{{"id", scratch_ / "set"}}}).dump()},
                                 {"eval_strategy", "epoch"}});
  flags.erase("dataset_name");
  answer("train", flags);
  const Json run = answer(
      "train", flags | Flags{{"adapter_name_or_path", scratch_ / "first"}, {"output_dir", scratch_ / "out"}});
  const Json scored =
      answer("evaluate", {{"config", scratch_ / "out/job.yaml"}, {"model_name_or_path", scratch_ / "out"}});
  EXPECT_NEAR(scored["eval_loss"].get<double>(), run["eval_loss"].get<double>(), 1e-6);
}

TEST_F(Using, HeldOutRowsAreNeverTrainedOn) {
  const std::string row = R"({"input_ids": [1, 2, 3, 4, 5, 6]})";
  const Flags files{{"dataset_name", scratch_.write("rows.jsonl", row + R"({"input_ids": [7, 8, 9]})")},
                    {"eval_dataset_name", scratch_.write("held.jsonl", row)}};
  EXPECT_TRUE(succeeds(
      "out", files | Flags{{"packing", "true"}, {"packing_strategy", "wrapped"}, {"max_length", "4"}},
      {"left out 1 of 2 rows"}));
  const Json set{{"id", scratch_ / "rows.jsonl"}};
  Flags twice = job("twice", {{"dataset_mixture", Json::array({set, set}).dump()}, {"eval_split", "1"}});
  twice.erase("dataset_name");
  EXPECT_TRUE(ends_with(2, run_program(command("train", twice)), {"rows.jsonl twice"}));
}

TEST_F(Using, AModelsCardGoesWithIt) {
  ASSERT_TRUE(succeeds("exported"));
  ASSERT_TRUE(ends_with(0,
                        run_program({"export", "--model_name_or_path", scratch_ / "exported/checkpoint-5",
                                     "--output_dir", scratch_ / "exported", "--overwrite_output_dir"}),
                        {}));
  EXPECT_FALSE(std::filesystem::exists(scratch_ / "exported/README.md"));
}

TEST_F(Using, EvaluateKeepsNoTrainingState) {
  const Ended ended = run_program(command("evaluate", fixture_job("qwen3")));
  EXPECT_TRUE(ends_with(0, ended, {"0 of gradients, 0 of optimizer state"}));
  EXPECT_TRUE(ended.output.starts_with("eval_loss "));
}

TEST_F(Using, PredictionsAreInOrderInEveryLayoutAndAddUpToTheFiguresOfEachClass) {
  ASSERT_TRUE(succeeds("out", held_out("bert") | Flags{{"max_steps", "5"}}, {"precision", "eval_f1 is"}));
  const Flags rows = rows_for("bert", "out");
  const Flags output{{"output_file", scratch_ / "labels.jsonl"}};
  answer("predict", rows | output);
  const std::vector<Json> alone = predictions();
  for (const Flags& layout : layouts_) {
    answer("predict", rows | output | layout);
    const std::vector<Json> split = predictions();
    ASSERT_EQ(split.size(), alone.size());
    for (size_t row = 0; row < alone.size(); ++row) {
      EXPECT_EQ(split[row]["label"], alone[row]["label"]);
      EXPECT_NEAR(split[row]["score"].get<double>(), alone[row]["score"].get<double>(), 1e-6);
    }
  }

  std::map<std::string, std::array<double, 3>> counts;  // Labelled, predicted and right.
  std::istringstream lines(read_file(rows.at("dataset_name")));
  const Json classes = answer("evaluate", rows)["classes"];
  size_t row = 0;
  for (std::string line; std::getline(lines, line); ++row) {
    const std::string label = classes.at(Json::parse(line).at("label").get<size_t>())["label"];
    ++counts[label][0];
    ++counts[alone.at(row)["label"]][1];
    counts[label][2] += alone[row]["label"] == label ? 1 : 0;
  }
  EXPECT_EQ(row, alone.size());
  for (const Json& each : classes) {
    const auto [labelled, predicted, right] = counts[each["label"]];
    EXPECT_EQ(each["rows"], labelled);
    EXPECT_DOUBLE_EQ(each["recall"].get<double>() * labelled, right);
    EXPECT_DOUBLE_EQ(each["precision"].get<double>() * predicted, right);
  }
}

TEST_F(Using, PredictNeedsNoLabelsAndReplacesOnlyPredictions) {
  const std::string rows = scratch_.write("new.jsonl", "{\"input_ids\": [1, 2]}\n{\"input_ids\": [3]}\n");
  const Flags flags{{"model_name_or_path", fixture_job("bert").at("model_name_or_path")},
                    {"dataset_name", rows},
                    {"output_file", scratch_ / "labels.jsonl"}};
  EXPECT_EQ(answer("predict", flags)["rows"], 2);
  EXPECT_TRUE(ends_with(2, run_program(command("predict", flags | Flags{{"output_file", rows}})),
                        {"does not hold predictions"}));
  EXPECT_TRUE(ends_with(2,
                        run_program(command("predict", flags | Flags{{"output_file", scratch_ / "no/file"}})),
                        {"cannot write"}));
  EXPECT_TRUE(ends_with(
      2,
      run_program(command("evaluate",
                          {{"model_name_or_path", flags.at("model_name_or_path")}, {"dataset_name", rows}})),
      {"new.jsonl:1", "'label'"}));
}

TEST_F(Using, ALanguageModelPredictsWhatItGeneratesInEveryLayout) {
  ASSERT_TRUE(succeeds("out", lora_ | Flags{{"learning_rate", "0.1"}}));
  const Flags model{{"model_name_or_path", scratch_ / "out/checkpoint-5"}, {"max_new_tokens", "6"}};
  std::vector<Json> wanted;
  for (const char* prompt : {"1,5,9", "4", "7,8", "3,3,3,2"})
    wanted.push_back(
        {{"completion", answer("generate", model | Flags{{"input_ids", prompt}})["completions"][0]["ids"]}});
  const Flags files{{"dataset_name", scratch_.write("prompts.jsonl", R"({"input_ids": [1, 5, 9]}
{"input_ids": [4]}
{"input_ids": [7, 8, 11, 12], "labels": [-100, -100, 11, 12]}
{"input_ids": [3, 3, 3, 2]})")},
                    {"output_file", scratch_ / "labels.jsonl"},
                    {"use_cpu", "true"}};
  for (const Flags& layout : {Flags{}, layouts_[0], layouts_[1]}) {
    answer("predict", model | files | layout);
    EXPECT_EQ(predictions(), wanted);
  }
  EXPECT_TRUE(ends_with(2, run_program(command("predict", model | files | Flags{{"max_length", "4"}})),
                        {"prompts.jsonl:4", "no room"}));
}

TEST_F(Using, TheJobFileRepeatsTheJob) {
  const Flags odd = lora_ | Flags{{"run_name", "a: \"b\" #c\n"},
                                  {"seed", "7"},
                                  {"hub_token", "secret"},
                                  {"lora_target_modules", "q_proj,v_proj"}};
  ASSERT_TRUE(succeeds("first", odd));
  const std::string text = read_file(scratch_ / "first/job.yaml");
  EXPECT_EQ(text.find("secret"), std::string::npos);
  EXPECT_EQ(read_file(scratch_ / "first/checkpoint-5/job.yaml"), text);
  ASSERT_TRUE(ends_with(
      0, run_program({"train", scratch_ / "first/job.yaml", "--output_dir", scratch_ / "again"}), {}));
  EXPECT_TRUE(are_identical("first", "again"));
  EXPECT_TRUE(mentions(read_file(scratch_ / "first/README.md"), {"library_name: peft", "| Steps | 10 |"}));
}

TEST_F(Using, AUsersOwnCardAndJobFileStay) {
  std::filesystem::create_directory(scratch_ / "out");
  for (const char* name : {"README.md", "job.yaml"}) write_file(scratch_ / "out" / name, "mine");
  ASSERT_TRUE(succeeds("out"));
  for (const char* name : {"README.md", "job.yaml"}) EXPECT_EQ(read_file(scratch_ / "out" / name), "mine");
}

}  // namespace
}  // namespace troupe::test
