// The examples as they are shipped, and what users do next with their results.

#include <gtest/gtest.h>

#include "io/tokenizer/tokenizer.hpp"
#include "tests/api/cli/examples.hpp"
#include "tests/harness/model_copy.hpp"
#include "tests/harness/program.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

class Example : public testing::Test {
 protected:
  Ended run(const std::string& name, const std::string& more = "") const {
    return run_in_shell(
        fmt::format(R"(TROUPE="$0" "$1" --use_cpu --output_dir '{}' --overwrite_output_dir {})",
                    out_.string(), more),
        example(name) / "run");
  }

  std::vector<double> losses() const {
    std::vector<double> values;
    for (const Json& entry : logged(out_, "loss")) values.push_back(entry["loss"]);
    return values;
  }

  const Scratch scratch_;
  const fs::path out_ = scratch_ / "out";
};

// A model that ignored its prompt could not pass a third.
TEST_F(Example, ARewardAloneTeachesWhatEachPromptAsksFor) {
  const Ended ended = run("grpo_letters");
  ASSERT_EQ(ended.status, 0) << ended.messages;
  const std::vector<Json> entries = logged(out_, "reward");
  EXPECT_LT(entries.front()["reward"], 0.4);
  EXPECT_GT(entries.back()["reward"], 0.8);
}

TEST_F(Example, TensorGroupsShareTheirRows) {
  const Ended ended = run("chat_tensor_parallel");
  ASSERT_EQ(ended.status, 0) << ended.messages;
  EXPECT_TRUE(mentions(ended.messages,
                       {"40 training rows, 5 held out", "4 data x 2 tensor", "8 rows = 1 per device"}));
  const std::vector<double> eight = losses();
  EXPECT_EQ(eight.size(), 5);
  EXPECT_EQ(logged(out_, "eval_loss").size(), 2);
  EXPECT_TRUE(fs::exists(out_ / "checkpoint-10/model.safetensors"));

  const Ended one =
      run_program(command("train", {{"model_name_or_path", example("chat_tensor_parallel/model")},
                                    {"dataset_name", example("chat_tensor_parallel/data")},
                                    {"eval_split", "0.1"},
                                    {"learning_rate", "3e-6"},
                                    {"warmup_ratio", "0.1"},
                                    {"num_train_epochs", "2"},
                                    {"logging_steps", "2"},
                                    {"use_cpu", "true"},
                                    {"output_dir", scratch_ / "one"}}));
  ASSERT_EQ(one.status, 0) << one.messages;
  // bf16 against fp32.
  for (size_t i = 0; i < eight.size(); ++i)
    EXPECT_NEAR(eight[i] / logged(scratch_ / "one", "loss").at(i)["loss"].get<double>(), 1, 2e-3);
}

TEST_F(Example, TheBatchFollowsFromEightRanksAndTheAdapterMerges) {
  const Ended ended = run("alpaca_lora");
  ASSERT_EQ(ended.status, 0) << ended.messages;
  EXPECT_TRUE(
      mentions(ended.messages, {"16 rows = 2 per device x 1 accumulated x 8", "offload_param", "float16"}));
  EXPECT_LT(losses().back(), losses().front() - 0.3);
  EXPECT_EQ(read_tensors(out_).size(), 8);
  EXPECT_EQ(read_json_object(out_ / "adapter_config.json")["target_modules"], (Json{"q_proj", "v_proj"}));

  const auto generate = [](const fs::path& model) {
    return run_program(
        command("generate", {{"model_name_or_path", model}, {"prompt", "Spell"}, {"max_new_tokens", "2"}}));
  };
  EXPECT_EQ(generate(out_).status, 0);
  const auto merge = [&](const fs::path& into) {
    return run_program(command("merge", {{"adapter_name_or_path", out_}, {"output_dir", into}}));
  };
  EXPECT_TRUE(mentions(merge(out_).messages, {"would be lost"}));
  ASSERT_EQ(merge(scratch_ / "merged").status, 0);
  EXPECT_EQ(read_json_object(scratch_ / "merged/config.json")["dtype"], "float32");
  EXPECT_EQ(generate(scratch_ / "merged").status, 0);
}

TEST_F(Example, AnIdBeyondTheEmbeddingIsRefusedUntilItIsResized) {
  const Ended refused = run("bert_classifier", "--resize_token_embeddings false");
  EXPECT_EQ(refused.status, 2);
  EXPECT_TRUE(mentions(refused.messages, {"reviews.csv:", "vocabulary size", "resize_token_embeddings"}));

  const Ended ended = run("bert_classifier");
  ASSERT_EQ(ended.status, 0) << ended.messages;
  EXPECT_EQ(read_json_object(out_ / "trainer_state.json")["global_step"], 7);
  const Json config = read_json_object(out_ / "config.json");
  EXPECT_EQ(config["architectures"][0], "BertForSequenceClassification");
  EXPECT_EQ(config["id2label"], (Json{{"0", "negative"}, {"1", "positive"}}));
  EXPECT_EQ(config["vocab_size"], Tokenizer(out_).size());
  EXPECT_TRUE(read_tensors(out_).contains("bert.embeddings.LayerNorm.weight"));
}

TEST_F(Example, TheClassifierLearnsItsLabelsAndKeepsTheBestModel) {
  const Ended ended =
      run("bert_classifier",
          "--learning_rate 5e-3 --num_train_epochs 30 --eval_split 0.2 --evaluation_strategy steps "
          "--eval_steps 30 --save_steps 30 --save_total_limit 1 --load_best_model_at_end "
          "--metric_for_best_model f1");
  ASSERT_EQ(ended.status, 0) << ended.messages;
  EXPECT_EQ(logged(out_, "eval_accuracy").back()["eval_accuracy"], 1);
  const Json state = read_json_object(out_ / "trainer_state.json");
  EXPECT_EQ(state["best_metric"], 1);
  EXPECT_TRUE(fs::exists(out_ / fmt::format("checkpoint-{}", state["best_global_step"].get<int>())));
}

class AddedTokens : public Example {
 protected:
  Flags job(const Flags& more) const {
    return Flags{{"model_name_or_path", example("alpaca_lora/model")},
                 {"dataset_name", scratch_.write("rows.jsonl", R"({"text": "one <tool> two"})")},
                 {"add_tokens", "<tool>"},
                 {"add_special_tokens", "<stop>"},
                 {"eos_token", "<stop>"},
                 {"max_steps", "1"},
                 {"use_cpu", "true"},
                 {"output_dir", out_}} |
           more;
  }

  static constexpr size_t width = 16;
  const std::vector<float> stored_ =
      read_tensors(example("alpaca_lora/model")).at("model.embed_tokens.weight");
  const size_t rows_ = stored_.size() / width;
};

TEST_F(AddedTokens, GetTheMeanRowAndAreSavedWithTheModel) {
  const Ended ended = run_program(command("train", job({{"learning_rate", "0"},
                                                        {"num_processes", "4"},
                                                        {"tensor_parallel_size", "2"},
                                                        {"zero_stage", "3"}})));
  ASSERT_EQ(ended.status, 0) << ended.messages;
  const std::vector<float> grown = read_tensors(out_).at("model.embed_tokens.weight");
  ASSERT_EQ(grown.size(), stored_.size() + 2 * width);
  EXPECT_TRUE(std::equal(stored_.begin(), stored_.end(), grown.begin()));
  for (size_t col = 0; col < 2 * width; ++col) {
    double sum = 0;
    for (size_t row = 0; row < rows_; ++row) sum += stored_[row * width + col % width];
    EXPECT_FLOAT_EQ(grown[stored_.size() + col], sum / static_cast<double>(rows_));
  }
  EXPECT_EQ(Tokenizer(out_).encode("<tool><stop>"),
            (std::vector<int32_t>{static_cast<int32_t>(rows_), static_cast<int32_t>(rows_ + 1)}));
  EXPECT_EQ(read_json_object(out_ / "config.json")["eos_token_id"], rows_ + 1);
  EXPECT_EQ(read_json_object(out_ / "generation_config.json")["eos_token_id"], (Json{rows_ + 1, 0}));
}

TEST_F(AddedTokens, TravelWholeWithAnAdapterThroughMoreTrainingAndMerging) {
  const Ended ended = run_program(command(
      "train",
      job({{"use_peft", "true"}, {"num_processes", "2"}, {"zero_stage", "3"}, {"learning_rate", "0.1"}})));
  ASSERT_EQ(ended.status, 0) << ended.messages;
  const Tensors adapter = read_tensors(out_);
  const std::vector<float>& head = adapter.at("base_model.model.lm_head.weight");
  EXPECT_EQ(head.size(), stored_.size() + 2 * width);
  EXPECT_NE(head, adapter.at("base_model.model.model.embed_tokens.weight"));

  Flags again =
      job({{"adapter_name_or_path", out_}, {"output_dir", scratch_ / "again"}, {"learning_rate", "0"}});
  again.erase("add_tokens");
  again.erase("eos_token");
  ASSERT_EQ(run_program(command("train", again)).status, 0);
  EXPECT_EQ(read_tensors(scratch_ / "again"), adapter);

  const fs::path merged = scratch_ / "merged";
  ASSERT_EQ(run_program(
                command("merge",
                        {{"adapter_name_or_path", out_}, {"output_dir", merged}, {"save_dtype", "float32"}}))
                .status,
            0);
  EXPECT_EQ(read_tensors(merged).at("lm_head.weight"), head);
  const Json config = read_json_object(merged / "config.json");
  EXPECT_EQ(config["tie_word_embeddings"], false);
  EXPECT_EQ(config["eos_token_id"], rows_ + 1);
}

class AdapterRun : public Example {
 protected:
  Flags job(const std::string& folder) const {
    return fixture_job("bert") | Flags{{"use_peft", "true"},
                                       {"lora_dropout", "0.2"},
                                       {"learning_rate", "0.01"},
                                       {"max_steps", "4"},
                                       {"per_device_train_batch_size", "2"},
                                       {"num_processes", "2"},
                                       {"zero_stage", "3"},
                                       {"save_strategy", "steps"},
                                       {"save_steps", "2"},
                                       {"output_dir", scratch_ / folder}};
  }

  Ended train(const std::string& folder, const Flags& more, const std::string& verb = "train") const {
    return run_program(command(verb, job(folder) | more));
  }
};

TEST_F(AdapterRun, ResumesToTheSameBitsOnTheSameModelAlone) {
  ASSERT_EQ(train("whole", {}).status, 0);
  const fs::path checkpoint = scratch_ / "whole/checkpoint-2";
  EXPECT_EQ(read_file(checkpoint / "manifest.json").find("word_embeddings"), std::string::npos);
  const Flags resume{{"resume_from_checkpoint", checkpoint}};
  ASSERT_EQ(train("resumed", resume).status, 0);
  EXPECT_EQ(read_tensors(scratch_ / "resumed"), read_tensors(scratch_ / "whole"));

  const TensorEdit change = [](std::string& /*name*/, std::vector<float>& values) { values[0] += 1; };
  const Flags other_model{{"model_name_or_path", copy_model("bert", scratch_ / "other", {}, change)}};
  EXPECT_TRUE(mentions(train("refused", resume | other_model).messages, {"the model's weights"}));
  EXPECT_TRUE(
      mentions(train("refused", resume | Flags{{"lora_alpha", "8"}}).messages, {"scaled by 2", "0.5"}));
}

TEST_F(AdapterRun, NeverTakesThePlaceOfItsOwnModel) {
  const fs::path model = copy_model("bert", scratch_ / "model", {});
  const Ended ended = train("model", {{"model_name_or_path", model}, {"overwrite_output_dir", "true"}});
  EXPECT_TRUE(mentions(ended.messages, {"output_dir", "would lose it"}));
  EXPECT_EQ(read_tensors(model), read_tensors(fixture("models/bert")));
}

TEST_F(AdapterRun, TakesTheMemoryThatWasPlanned) {
  const auto run_as = [&](const std::string& verb) {
    Words words = command(verb, job("out") | Flags{{"offload_param_device", "cpu"}, {"bf16", "true"}});
    words.emplace_back("--json");
    return run_program(words);
  };
  const Json planned = Json::parse(run_as("plan").output)["memory"];
  ASSERT_EQ(run_as("train").status, 0);
  const Json taken = logged(out_, "rank_memory").at(0)["rank_memory"][0];
  for (const auto& [kind, bytes] : taken.items()) EXPECT_EQ(planned[kind], bytes) << kind;
}

TEST_F(AdapterRun, CanBeVerified) {
  const Ended ended = train("unused", {{"num_processes", "4"}, {"tensor_parallel_size", "2"}}, "verify");
  EXPECT_EQ(ended.status, 0) << ended.messages << ended.output;
}

TEST_F(AdapterRun, KeepsAClassifiersLabelNames) {
  ASSERT_EQ(run("bert_classifier", "--use_peft").status, 0);
  const fs::path merged = scratch_ / "merged";
  const Ended ended = run_program(command("merge", {{"adapter_name_or_path", out_}, {"output_dir", merged}}));
  ASSERT_EQ(ended.status, 0) << ended.messages;
  EXPECT_EQ(read_json_object(merged / "config.json")["id2label"]["1"], "positive");
  EXPECT_EQ(read_tensors(merged).at("classifier.weight"),
            read_tensors(out_).at("base_model.model.classifier.weight"));
}

}  // namespace
}  // namespace troupe::test
