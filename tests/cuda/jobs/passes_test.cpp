// evaluate and predict on the stand-in, beside the CPU.
#include "tests/cuda/jobs/cuda_job.hpp"

namespace troupe::test {
namespace {

class GpuPasses : public CudaJob {
 protected:
  // The lines of JSON that the command gives on two tensor ranks.
  std::vector<Json> lines_of(const std::string& name, const std::string& model, bool on_gpu,
                             Flags more = {}) const {
    const Flags source = fixture_job(model);
    if (name == "predict") more["output_file"] = scratch_ / "predicted.jsonl";
    Words words = command(name, more | Flags{{"model_name_or_path", source.at("model_name_or_path")},
                                             {"dataset_name", source.at("dataset_name")},
                                             {"num_processes", "2"},
                                             {"tensor_parallel_size", "2"},
                                             {"bf16", "false"},
                                             {"use_cpu", on_gpu ? "false" : "true"}});
    words.emplace_back("--json");
    const Ended ended = run_program(words, standin());
    EXPECT_EQ(ended.status, 0) << ended.messages;
    EXPECT_NE(bool(mentions(ended.messages, {"Device: the CPU"})), on_gpu);
    std::istringstream text(name == "predict" ? read_file(more["output_file"]) : ended.output);
    std::vector<Json> lines;
    for (std::string line; std::getline(text, line);) lines.push_back(Json::parse(line));
    return lines;
  }
};

TEST_F(GpuPasses, EvaluateGivesTheCpusLoss) {
  EXPECT_NEAR(lines_of("evaluate", "qwen3", true).at(0).at("eval_loss").get<double>(),
              lines_of("evaluate", "qwen3", false).at(0).at("eval_loss").get<double>(), tolerance);
}

TEST_F(GpuPasses, PredictGivesTheCpusLabelsAndCompletions) {
  const std::vector<Json> labels = lines_of("predict", "bert", true);
  const std::vector<Json> expected = lines_of("predict", "bert", false);
  ASSERT_EQ(labels.size(), 7);
  for (size_t row = 0; row < labels.size(); ++row) {
    EXPECT_EQ(labels[row]["label"], expected.at(row)["label"]);
    EXPECT_NEAR(labels[row]["score"].get<double>(), expected[row]["score"].get<double>(), tolerance);
  }
  const Flags brief{{"max_new_tokens", "3"}};
  EXPECT_EQ(lines_of("predict", "qwen3", true, brief), lines_of("predict", "qwen3", false, brief));
}

}  // namespace
}  // namespace troupe::test
