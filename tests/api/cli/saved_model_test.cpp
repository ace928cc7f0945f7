// What a job saves can be used: it stops, it lacks nothing, and an adapter knows its base.
#include "io/weights/tensor_files.hpp"
#include "model/model_config.hpp"
#include "tests/api/cli/saving_fixture.hpp"
#include "tests/harness/model_copy.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

class SavedModel : public SavingJobs {
 protected:
  // A model whose template ends turns with id 1, which no config lists. Its tokenizer ends texts with id 0.
  Flags base_job() const {
    const Flags flags =
        random_job(scratch_, {{"vocab_size", 512}, {"eos_token_id", 9}, {"tie_word_embeddings", false}}, {});
    fs::copy(fixture("tokenizers/llama3"), scratch_ / "model");
    scratch_.write("model/tokenizer.model", "pieces");
    scratch_.write("model/chat_template.jinja",
                   "{% for m in messages %}{{ m.content }}<|start|>{% endfor %}");
    scratch_.write(
        "rows.jsonl",
        R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]})");
    return flags | Flags{{"max_steps", "1"}};
  }

  std::vector<int64_t> ends_in(const std::string& file) const {
    return ModelConfig::read(scratch_ / file).integers("eos_token_id");
  }

  Ended merge(const std::string& adapter, const Flags& more = {}) const {
    return run_program(command(
        "merge",
        Flags{{"adapter_name_or_path", scratch_ / adapter}, {"output_dir", scratch_ / "merged"}} | more));
  }
};

TEST_F(SavedModel, StopsAtEveryEndTokenThatItWasTrainedOn) {
  const Flags chats = base_job();
  ASSERT_TRUE(succeeds("chats", chats));
  EXPECT_EQ(ends_in("chats/generation_config.json"), (std::vector<int64_t>{1, 9}));
  EXPECT_EQ(read_file(scratch_ / "chats/tokenizer.model"), "pieces");
  ASSERT_TRUE(succeeds("adapter", chats | Flags{{"use_peft", "true"}}));
  ASSERT_EQ(merge("adapter").status, 0);
  EXPECT_EQ(ends_in("merged/generation_config.json"), (std::vector<int64_t>{1, 9}));

  scratch_.write("rows.jsonl", R"({"text": "a"})");
  ASSERT_TRUE(succeeds("texts", chats));
  EXPECT_EQ(ends_in("texts/generation_config.json"), (std::vector<int64_t>{0, 9}));
  EXPECT_EQ(ends_in("texts/config.json"), std::vector<int64_t>{0});
  EXPECT_TRUE(is_refused("typo", chats | Flags{{"eos_token", "<|edn|>"}}, {"<|edn|>", "add_special_tokens"}));
}

TEST_F(SavedModel, AnAdapterIsNotAimedAtATokenThatTheHeadCannotTellFromAnother) {
  const Flags lora = base_job() | Flags{{"use_peft", "true"}};
  const TensorFiles files(scratch_ / "model", TensorFiles::Access::write);
  std::vector<float> row(16, 0.1F);
  for (const int64_t id : {1, 511}) {
    row[0] += 1e-3F;
    files.write("lm_head.weight", {{id, id + 1}, {0, 16}}, View::vector(row.data(), DType::f32, 16));
  }
  EXPECT_TRUE(is_refused("out", lora, {"'<|start|>'", "id 511", "--lora_modules_to_save lm_head"}));
  EXPECT_TRUE(succeeds("out", lora | Flags{{"lora_modules_to_save", "lm_head"}}));
}

TEST_F(SavedModel, LacksNoTensorOfTheBaseUnlessThatIsAllowed) {
  const Flags cut{{"model_name_or_path", copy_model("llama", scratch_ / "cut", {{"num_hidden_layers", 1}})}};
  EXPECT_TRUE(is_refused("out", cut, {"model.layers.1.", "--allow_unused_weights"}));
  EXPECT_TRUE(succeeds("out", cut | Flags{{"allow_unused_weights", "true"}}));
}

TEST_F(SavedModel, AnAdapterTakesOnlyItsOwnBaseAndMergesIntoFloat32) {
  ASSERT_TRUE(succeeds("half", {{"save_dtype", "bfloat16"}}));
  ASSERT_TRUE(succeeds("adapter", {{"model_name_or_path", scratch_ / "half"}, {"use_peft", "true"}}));
  const Flags other{{"model_name_or_path", fixture("models/qwen3")}};
  EXPECT_TRUE(ends_with(2, merge("adapter", other), {"other weights", "half", "--allow_other_base"}));
  EXPECT_TRUE(is_refused("further", {{"adapter_name_or_path", scratch_ / "adapter"}}, {"other weights"}));
  ASSERT_EQ(merge("adapter").status, 0);
  EXPECT_EQ(TensorFiles(scratch_ / "merged").info("model.norm.weight").dtype, DType::f32);

  // The same values in a wider type are the same base.
  ASSERT_TRUE(succeeds("wide", {{"model_name_or_path", scratch_ / "half"}, {"learning_rate", "0"}}));
  for (Words words :
       {command("merge", {{"model_name_or_path", scratch_ / "wide"}}),
        Words{"merge", "--allow_other_base", "--model_name_or_path", fixture("models/qwen3")}}) {
    words.insert(words.end(), {"--adapter_name_or_path", scratch_ / "adapter", "--output_dir",
                               scratch_ / "merged", "--overwrite_output_dir"});
    EXPECT_TRUE(ends_with(0, run_program(words), {}));
  }
}

TEST_F(SavedModel, AnAdapterRecordsTheCommitOfABaseFromTheHubAndAMergeTakesThat) {
  const std::string commit(40, 'b');
  const fs::path cached = scratch_ / "cache/models--owner--tiny";
  fs::create_directories(cached / "snapshots");
  copy_model("qwen3", cached / "snapshots" / commit, Json::object());
  scratch_.write("cache/models--owner--tiny/refs/v2", commit);
  const Flags cache{{"cache_dir", scratch_ / "cache"}};
  ASSERT_TRUE(succeeds(
      "adapter",
      cache | Flags{{"model_name_or_path", "owner/tiny"}, {"model_revision", "v2"}, {"use_peft", "true"}}));
  EXPECT_EQ(read_json_object(scratch_ / "adapter/adapter_config.json").at("revision"), commit);
  EXPECT_TRUE(ends_with(0, merge("adapter", cache), {}));
}

TEST_F(SavedModel, AHeadForOtherClassesStartsAfreshThoughItsShapeFits) {
  const Tensors before = read_tensors(fixture("models/bert"));
  std::string rows;
  for (size_t label = 0; label < before.at("classifier.bias").size(); ++label)
    rows += fmt::format("{{\"input_ids\": [1, 2], \"label\": \"kind {}\"}}\n", label);
  ASSERT_TRUE(
      succeeds("out", fixture_job("bert") | Flags{{"dataset_name", scratch_.write("rows.jsonl", rows)},
                                                  {"ignore_mismatched_sizes", "true"},
                                                  {"learning_rate", "0"}}));
  const Tensors after = read_tensors(scratch_ / "out");
  EXPECT_NE(after.at("classifier.weight"), before.at("classifier.weight"));
  EXPECT_EQ(after.at("bert.pooler.dense.weight"), before.at("bert.pooler.dense.weight"));
}

TEST_F(SavedModel, NoDefaultCutsARowOrLengthensThePacks) {
  std::vector<int64_t> lengths(8, 500);
  lengths.push_back(1500);
  const Flags flags = random_job(scratch_, {{"max_position_embeddings", 4096}}, lengths) |
                      Flags{{"per_device_train_batch_size", "1"}};
  const auto plan = [&](const Flags& more) { return run_program(command("plan", flags | more)).output; };
  EXPECT_TRUE(mentions(plan({}), {"at most 1500 tokens"}));
  EXPECT_TRUE(mentions(plan({{"packing", "true"}}), {"5 training packs", "at most 1500 tokens"}));
  EXPECT_TRUE(is_refused("out", flags | Flags{{"device_memory", "100KB"}},
                         {"rows.jsonl:9", "1500 tokens", "--max_length 1024"}));
}

}  // namespace
}  // namespace troupe::test
