// A model with a vision tower comes out whole, however it is saved.
#include "io/weights/tensor_names.hpp"
#include "tests/api/cli/saving_fixture.hpp"
#include "tests/harness/raw_model.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

// A Gemma 3 as it is published, under its older names.
class WrappedModel : public SavingJobs {
 protected:
  WrappedModel() {
    Json config = tiny_decoder("gemma3");
    config["vision_config"] = {{"hidden_size", 3}};
    for (const auto& [name, values] : create_raw_model(scratch_ / "model", config))
      source_[older_name(name)] = values;
    source_.insert(tower_.begin(), tower_.end());
    write_raw(scratch_ / "model", source_);
    scratch_.write("model/preprocessor_config.json", "{\"size\": 3}");
  }

  testing::AssertionResult is_whole(const std::string& folder) const {
    const RawModel saved = read_raw(scratch_ / folder);
    for (const auto& [name, values] : source_) {
      if (!saved.contains(name) || (saved.at(name) == values) != tower_.contains(name))
        return testing::AssertionFailure() << name << " is missing, changed in the tower, or untrained";
    }
    if (saved.size() != source_.size()) return testing::AssertionFailure() << saved.size() << " tensors";
    return mentions(read_file(scratch_ / folder / "preprocessor_config.json"), {"size"});
  }

  Ended export_to(const std::string& folder, const std::string& checkpoint) const {
    return run_program(command(
        "export", {{"model_name_or_path", scratch_ / checkpoint}, {"output_dir", scratch_ / folder}}));
  }

  const Flags flags_ =
      random_job(scratch_, Json::object(), {5, 7, 4, 6}) |
      Flags{{"max_steps", "2"}, {"save_strategy", "steps"}, {"save_steps", "1"}, {"warmup_steps", "0"}};
  const RawModel tower_{{"vision_tower.patches.weight", {"BF16", {2, 3, 2, 2}, seeded_bytes(48)}},
                        {"vision_tower.position_ids", {"I64", {1, 3}, seeded_bytes(24, 2)}},
                        {"vision_tower.mask", {"BOOL", {3}, std::string(3, 1)}},
                        {"multi_modal_projector.limit", {"F32", {}, seeded_bytes(4, 3)}}};
  RawModel source_;
};

TEST_F(WrappedModel, CheckpointsShareTheTowerAndExportWithoutTheSource) {
  ASSERT_TRUE(succeeds("out", flags_ | Flags{{"num_processes", "2"}, {"tensor_parallel_size", "2"}}));
  EXPECT_TRUE(is_whole("out"));
  const Json config = read_json_object(scratch_ / "out/config.json");
  EXPECT_EQ(config.at("vision_config").at("hidden_size"), 3);
  for (const Json& part : {config, config.at("text_config")}) {
    EXPECT_EQ(part.at("dtype"), "float32");
    EXPECT_EQ(part.at("tie_word_embeddings"), true);
  }
  const std::string kept = "/model-files/unchanged/model.safetensors";
  EXPECT_TRUE(fs::equivalent(scratch_ / ("out/checkpoint-1" + kept), scratch_ / ("out/checkpoint-2" + kept)));

  fs::remove_all(scratch_ / "model");
  fs::remove_all(scratch_ / "out/checkpoint-1");
  ASSERT_TRUE(ends_with(0, export_to("exported", "out/checkpoint-2"), {}));
  EXPECT_TRUE(is_whole("exported"));
  EXPECT_TRUE(read_raw(scratch_ / "exported") == read_raw(scratch_ / "out"));
  damage("out/checkpoint-2" + kept);
  EXPECT_TRUE(ends_with(2, export_to("damaged", "out/checkpoint-2"), {"unchanged", "damaged"}));
}

TEST_F(WrappedModel, ADamagedTowerIsNotPassedOnToTheNextCheckpoint) {
  ASSERT_TRUE(succeeds("out", flags_ | Flags{{"max_steps", "1"}}));
  damage("out/checkpoint-1/model-files/unchanged/model.safetensors");
  ASSERT_TRUE(succeeds("out", flags_ | latest_));
  ASSERT_TRUE(ends_with(0, export_to("exported", "out/checkpoint-2"), {}));
  EXPECT_TRUE(is_whole("exported"));
}

TEST_F(WrappedModel, TheBestModelAndModelOnlyCheckpointsAreWhole) {
  for (const std::string only_model : {"true", "false"}) {
    ASSERT_TRUE(succeeds(only_model,
                         flags_ |
                             Flags{{"save_only_model", only_model},
                                   {"eval_strategy", "steps"},
                                   {"eval_steps", "1"},
                                   {"greater_is_better", "true"},
                                   {"load_best_model_at_end", "true"}} |
                             holding_out(flags_, scratch_),
                         {"that of step 1"}));
    EXPECT_TRUE(is_whole(only_model));
    EXPECT_TRUE(read_raw(scratch_ / only_model) == read_raw(scratch_ / "true/checkpoint-1"));
  }
}

TEST_F(WrappedModel, TrainingInPlaceLosesNothing) {
  ASSERT_TRUE(succeeds("model", flags_ | Flags{{"overwrite_output_dir", "true"}}));
  EXPECT_TRUE(is_whole("model"));
}

TEST_F(WrappedModel, AMergeKeepsTheTowerAndUntiesATrainedHeadInBothPlaces) {
  ASSERT_TRUE(succeeds("adapter", flags_ | Flags{{"use_peft", "true"}, {"lora_modules_to_save", "lm_head"}}));
  ASSERT_TRUE(ends_with(0,
                        run_program(command("merge", {{"adapter_name_or_path", scratch_ / "adapter"},
                                                      {"output_dir", scratch_ / "merged"}})),
                        {}));
  const RawModel merged = read_raw(scratch_ / "merged");
  for (const auto& [name, values] : source_)
    EXPECT_EQ(merged.at(name) != values, name.ends_with("q_proj.weight") || name.ends_with("v_proj.weight"))
        << name;
  EXPECT_TRUE(merged.contains("language_model.lm_head.weight"));
  const Json config = read_json_object(scratch_ / "merged/config.json");
  for (const Json& part : {config, config.at("text_config")})
    EXPECT_EQ(part.at("tie_word_embeddings"), false);
  EXPECT_TRUE(exists(scratch_ / "merged/preprocessor_config.json"));
}

TEST_F(WrappedModel, AStrayTensorInTheLanguageModelIsRefused) {
  source_["language_model.model.layers.9.mlp.up_proj.weight"] = {"F32", {1}, "abcd"};
  write_raw(scratch_ / "model", source_);
  EXPECT_TRUE(is_refused("out", flags_, {"language_model.model.layers.9.", "--allow_unused_weights"}));
}

}  // namespace
}  // namespace troupe::test
