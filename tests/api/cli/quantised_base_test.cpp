// What an adapter remembers of its base's quantisation, and what each command makes of that.
#include "tests/api/cli/saving_fixture.hpp"
#include "tests/harness/quantised_model.hpp"

namespace troupe::test {
namespace {

class QuantisedBase : public SavingJobs {
 protected:
  static Json result_of(const std::string& name, const Flags& flags, const Words& more = {}) {
    Words words = command(name, flags);
    words.insert(words.end(), more.begin(), more.end());
    words.emplace_back("--json");
    const Ended ended = run_program(words);
    if (ended.status != 0) throw std::runtime_error(ended.messages);
    return Json::parse(ended.output);
  }

  static double loss_of(const std::string& model, const Flags& more = {}) {
    return result_of("evaluate",
                     fixture_job("qwen3") | Flags{{"model_name_or_path", model}} | more)["eval_loss"];
  }

  static Json continuation_by(const std::string& model, const Words& more = {}) {
    return result_of("generate",
                     {{"model_name_or_path", model}, {"input_ids", "1,5,9"}, {"max_new_tokens", "40"}}, more);
  }

  Ended merge(const std::string& adapter, const std::string& into, const Words& more = {}) const {
    Words words =
        command("merge", {{"adapter_name_or_path", scratch_ / adapter}, {"output_dir", scratch_ / into}});
    words.insert(words.end(), more.begin(), more.end());
    return run_program(words);
  }

  const std::filesystem::path model_ = fixture("models/qwen3");
  const QuantisationScheme scheme_ = scheme_named("nested fp4");
  const QuantisedCopies copies_{model_, scratch_.path(), scheme_};
  const Flags lora_{{"use_peft", "true"}, {"lora_target_modules", "all-linear"}};
  const Flags qlora_ = lora_ | flags_for(scheme_);
};

TEST_F(QuantisedBase, IsWhatAnAdapterIsUsedWithAndMergedInto) {
  ASSERT_TRUE(succeeds("out", qlora_, {"the base is in nested fp4"}));
  EXPECT_TRUE(mentions(read_file(scratch_ / "out/README.md"), {"nested fp4"}));
  ASSERT_TRUE(
      ends_with(0, merge("out/checkpoint-10", "merged"), {"decoded from nested fp4", "trained against"}));
  ASSERT_TRUE(ends_with(0, merge("out", "original", {"--original_base"}), {"with its original weights"}));
  EXPECT_FALSE(read_json_object(scratch_ / "merged/config.json").contains("quantization_config"));

  const double loss = loss_of(scratch_ / "merged");
  const double on_original = loss_of(scratch_ / "original");
  EXPECT_GT(std::abs(loss - on_original), 1e-3);
  EXPECT_NEAR(loss_of(scratch_ / "out", {{"num_processes", "2"}, {"zero_stage", "3"}}), loss, 1e-5);
  EXPECT_NEAR(loss_of(scratch_ / "out", {{"load_in_4bit", "false"}}), on_original, 1e-5);
  EXPECT_EQ(continuation_by(scratch_ / "out"), continuation_by(scratch_ / "merged"));
  EXPECT_EQ(continuation_by(scratch_ / "out", {"--load_in_4bit", "false"}),
            continuation_by(scratch_ / "original"));

  const auto predictions_of = [&](const std::string& model) {
    result_of("predict", fixture_job("qwen3") | Flags{{"model_name_or_path", scratch_ / model},
                                                      {"max_new_tokens", "8"},
                                                      {"output_file", scratch_ / "answers.jsonl"}});
    return read_file(scratch_ / "answers.jsonl");
  };
  EXPECT_EQ(predictions_of("out"), predictions_of("merged"));
  EXPECT_NE(predictions_of("out"), predictions_of("original"));
  EXPECT_TRUE(succeeds("further", {{"adapter_name_or_path", scratch_ / "out"}, {"max_steps", "1"}},
                       {"the base is in nested fp4"}));
}

TEST_F(QuantisedBase, NeedsNoAdapterToBeUsed) {
  const double loss = loss_of(copies_.decoded);
  EXPECT_NEAR(loss_of(model_, flags_for(scheme_)), loss, 1e-5);
  EXPECT_NEAR(loss_of(copies_.stored), loss, 1e-5);
  const Json expected = continuation_by(copies_.decoded);
  EXPECT_NE(continuation_by(model_), expected);
  EXPECT_EQ(continuation_by(copies_.stored), expected);
  EXPECT_EQ(
      continuation_by(model_, {"--load_in_4bit", "--bnb_4bit_quant_type", "fp4", "--use_bnb_nested_quant"}),
      expected);
}

TEST_F(QuantisedBase, IsNotChosenByItsTypeAlone) {
  const Flags flags{{"model_name_or_path", fixture("models/llama")},
                    {"dataset_name", fixture("models/rows.jsonl")},
                    {"use_cpu", "true"},
                    {"bnb_4bit_quant_type", "fp4"}};
  EXPECT_TRUE(ends_with(2, run_program(command("evaluate", flags)), {"only with load_in_4bit"}));
}

TEST_F(QuantisedBase, IsPartOfWhatARunResumesFrom) {
  ASSERT_TRUE(succeeds("whole", qlora_));
  ASSERT_TRUE(succeeds("resumed", qlora_ | from("whole/checkpoint-5")));
  EXPECT_TRUE(are_identical("whole", "resumed"));
  EXPECT_TRUE(
      is_refused("plain", lora_ | from("whole/checkpoint-5"), {"quantisation", "from nested fp4 to none"}));
}

TEST_F(QuantisedBase, IsVerifiedAgainstOneRank) {
  const Flags layout{{"num_processes", "2"}, {"zero_stage", "3"}};
  EXPECT_TRUE(ends_with(0, run_program(command("verify", job("out", qlora_ | layout))), {}));
}

TEST_F(QuantisedBase, IsNeitherTrainedInFullNorTakenForItsOriginal) {
  const Flags stored{{"model_name_or_path", copies_.stored}};
  EXPECT_TRUE(is_refused("out", {{"load_in_8bit", "true"}}, {"load_in_8bit", "use_peft"}));
  EXPECT_TRUE(is_refused("out", stored, {"load_in_4bit", "use_peft"}));
  ASSERT_TRUE(succeeds("out", lora_ | stored | Flags{{"max_steps", "1"}}));
  EXPECT_TRUE(ends_with(2, merge("out", "merged", {"--original_base"}),
                        {"stored in nested fp4", "--allow_other_base"}));
  ASSERT_TRUE(ends_with(0, merge("out", "merged"), {"decoded from nested fp4"}));
  EXPECT_NEAR(loss_of(scratch_ / "merged"), loss_of(scratch_ / "out"), 1e-5);
}

}  // namespace
}  // namespace troupe::test
