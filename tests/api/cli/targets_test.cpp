// Regression, several labels a row, and a language model with a score head, from training to prediction.
#include <sstream>

#include "io/tokenizer/tokenizer.hpp"
#include "tests/api/cli/saving_fixture.hpp"

namespace troupe::test {
namespace {

class OtherTargets : public SavingJobs {
 protected:
  // A table of six rows, whose ids start at `first_id`.
  std::string table(const std::string& name, int first_id, const std::vector<std::string>& labels) const {
    std::string text = "input_ids,label\n";
    for (int row = 0; row < 6; ++row)
      text +=
          fmt::format("\"[{}, {}, 7]\",\"{}\"\n", first_id + row, 30 + row % 2, labels[row % labels.size()]);
    return scratch_.write(name, text);
  }

  Flags rows(const std::vector<std::string>& labels) const {
    return {{"dataset_name", table("rows.csv", 10, labels)},
            {"eval_dataset_name", table("held-out.csv", 20, labels)}};
  }

  Flags pass(const std::string& model) const {
    return {{"model_name_or_path", scratch_ / model},
            {"dataset_name", scratch_ / "held-out.csv"},
            {"use_cpu", "true"}};
  }

  static Json json_of(const std::string& name, const Flags& flags) {
    Words words = command(name, flags);
    words.emplace_back("--json");
    const Ended ended = run_program(words);
    if (ended.status != 0) throw std::runtime_error(ended.messages);
    return Json::parse(ended.output);
  }

  std::vector<Json> predicted(const Flags& flags) const {
    json_of("predict", flags | Flags{{"output_file", scratch_ / "predicted.jsonl"}});
    std::istringstream lines(read_file(scratch_ / "predicted.jsonl"));
    std::vector<Json> all;
    for (std::string line; std::getline(lines, line);) all.push_back(Json::parse(line));
    return all;
  }
};

TEST_F(OtherTargets, ADecoderLearnsAmountsAndResumesAndPredictsThem) {
  const Flags job = rows({"1.5", "-2"}) | Flags{{"num_labels", "1"},
                                                {"eval_strategy", "steps"},
                                                {"eval_steps", "5"},
                                                {"metric_for_best_model", "eval_mae"}};
  ASSERT_TRUE(succeeds("out", job, {"eval_mse", "eval_pearson"}));
  ASSERT_TRUE(succeeds("resumed", job | from("out/checkpoint-5")));
  EXPECT_TRUE(are_identical("out", "resumed"));
  const Json config = read_json_object(scratch_ / "out/config.json");
  EXPECT_EQ(config["problem_type"], "regression");
  EXPECT_EQ(config["architectures"][0], "Qwen3ForSequenceClassification");
  const std::vector<Json> log = logged(scratch_ / "out", "eval_mae");
  EXPECT_EQ(read_json_object(scratch_ / "out/trainer_state.json")["best_metric"],
            std::min(log.at(0)["eval_mae"], log.at(1)["eval_mae"]));

  const Flags split{
      {"num_processes", "4"}, {"sequence_parallel_size", "2"}, {"per_device_eval_batch_size", "2"}};
  const std::vector<Json> lines = predicted(pass("out") | split);
  ASSERT_EQ(lines.size(), 6);
  double error = 0;
  for (size_t row = 0; row < lines.size(); ++row)
    error += std::abs(lines[row]["score"].get<double>() - (row % 2 == 0 ? 1.5 : -2)) / 6;
  EXPECT_NEAR(error, log.at(1)["eval_mae"].get<double>(), 1e-5);
  EXPECT_TRUE(ends_with(
      2, run_program(command("generate", {{"model_name_or_path", scratch_ / "out"}, {"input_ids", "1"}})),
      {"classifier"}));
  EXPECT_TRUE(is_refused("other", job | Flags{{"metric_for_best_model", "f1"}},
                         {"regression", "loss, mse, mae, pearson"}));
}

TEST_F(OtherTargets, AnAdapterKeepsItsLabelsAndItsProblem) {
  const Flags job =
      rows({"['wet', 'cold']", "['wet']", "[]"}) | Flags{{"use_peft", "true"}, {"lora_task_type", "SEQ_CLS"}};
  ASSERT_TRUE(succeeds("out", job, {"eval_f1_micro", "precision"}));
  const Json shown = json_of("data", job | Flags{{"model_name_or_path", fixture("models/qwen3")}});
  EXPECT_EQ(shown["problem_type"], "multi_label_classification");
  EXPECT_EQ(shown["rows"][1]["label"], Json::parse("[0, 1]"));

  ASSERT_TRUE(ends_with(0,
                        run_program(command("merge", {{"adapter_name_or_path", scratch_ / "out"},
                                                      {"output_dir", scratch_ / "merged"}})),
                        {}));
  const Json last = logged(scratch_ / "out", "eval_loss").back();
  const std::vector<Json> labels{Json::array({"cold", "wet"}), Json::array({"wet"}), Json::array()};
  for (const char* model : {"out", "merged"}) {
    const Json figures = json_of("evaluate", pass(model));
    EXPECT_NEAR(figures["eval_loss"].get<double>(), last["eval_loss"].get<double>(), 1e-5);
    EXPECT_EQ(figures["classes"][1]["rows"], 4);
    double exact = 0;
    const std::vector<Json> lines = predicted(pass(model));
    for (size_t row = 0; row < lines.size(); ++row) exact += lines[row]["labels"] == labels[row % 3] ? 1 : 0;
    EXPECT_EQ(figures["eval_accuracy"], exact / 6);
  }
}

TEST_F(OtherTargets, ADecodersTokenizerPadsWithTheIdThatItsHeadPassesOver) {
  const Flags model = random_job(scratch_, {{"vocab_size", 4}}, {});
  write_file(scratch_ / "model/tokenizer.json",
             R"({"added_tokens": [{"id": 3, "content": "<end>", "special": true}],
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "c": 2, "<end>": 3}, "merges": []}})");
  write_file(scratch_ / "model/tokenizer_config.json", R"({"eos_token": "<end>"})");
  ASSERT_TRUE(
      succeeds("out", model | Flags{{"dataset_name", scratch_.write("text.csv", "text,label\nab,x\ncab,y\n")},
                                    {"problem_type", "single_label_classification"}}));
  EXPECT_EQ(read_json_object(scratch_ / "out/config.json")["pad_token_id"], 3);
  EXPECT_EQ(Tokenizer(scratch_ / "out").special_tokens()["pad_token"], "<end>");
}

}  // namespace
}  // namespace troupe::test
