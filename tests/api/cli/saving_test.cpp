#include <cmath>

#include "io/weights/tensor_files.hpp"
#include "tests/api/cli/saving_fixture.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

using Saving = SavingJobs;

TEST_F(Saving, FollowsItsStrategyAndChangesNoBit) {
  ASSERT_TRUE(succeeds("steps", {{"save_steps", "0.4"}}));
  EXPECT_EQ(checkpoints("steps"), (Names{"checkpoint-4", "checkpoint-8", "checkpoint-10"}));
  EXPECT_EQ(
      names_in(scratch_ / "steps/checkpoint-4"),
      (Names{"job.yaml", "manifest.json", "model-files", "rank-00000.safetensors", "trainer_state.json"}));
  EXPECT_EQ(logged(scratch_ / "steps/checkpoint-4", "loss").size(), 2);
  ASSERT_TRUE(succeeds("epoch", {{"save_strategy", "epoch"}, {"save_total_limit", "2"}}));
  EXPECT_EQ(checkpoints("epoch"), (Names{"checkpoint-8", "checkpoint-10"}));
  ASSERT_TRUE(succeeds("no", {{"save_strategy", "no"}}));
  EXPECT_EQ(checkpoints("no"), Names{});
  EXPECT_TRUE(are_identical("steps", "no"));
}

TEST_F(Saving, OnlyTheModelGivesModelFoldersAndSparesTheLastFullCheckpoint) {
  const Flags constant{
      {"lr_scheduler_type", "constant"}, {"num_processes", "2"}, {"tensor_parallel_size", "2"}};
  ASSERT_TRUE(succeeds("eight", constant | Flags{{"max_steps", "8"}}));
  ASSERT_TRUE(succeeds("out", constant | Flags{{"max_steps", "3"}}));
  const Flags only_model{{"save_only_model", "true"}, {"save_steps", "2"}, {"save_total_limit", "3"}};
  ASSERT_TRUE(succeeds("out", constant | latest_ | only_model));
  EXPECT_EQ(checkpoints("out"), (Names{"checkpoint-3", "checkpoint-8", "checkpoint-10"}));
  EXPECT_TRUE(read_tensors(scratch_ / "out/checkpoint-8") == read_tensors(scratch_ / "eight"));
  EXPECT_TRUE(succeeds("tuned", {{"model_name_or_path", scratch_ / "out/checkpoint-8"}}));
  EXPECT_TRUE(is_refused("other", from("out/checkpoint-8"), {"save_only_model"}));
  EXPECT_TRUE(is_refused(
      "out", {{"model_name_or_path", scratch_ / "out/checkpoint-8"}, {"overwrite_output_dir", "true"}},
      {"is a checkpoint in output_dir"}));
}

TEST_F(Saving, ARepeatedJobResumesAndAChangedOneSetsTheCheckpointsAside) {
  ASSERT_TRUE(succeeds("whole"));
  fs::create_directory(scratch_ / "out");
  fs::copy(scratch_ / "whole/checkpoint-5", scratch_ / "out/checkpoint-5");
  EXPECT_TRUE(is_refused(
      "out", {{"learning_rate", "0.5"}},
      {"already holds checkpoint-5", "learning_rate from 0.01 to 0.5", "--resume_from_checkpoint latest"}));
  EXPECT_TRUE(is_refused("out", {{"max_length", "4"}}, {"max_length"}));
  EXPECT_TRUE(is_refused("out", {{"dataset_name", scratch_.write("other.jsonl", R"({"input_ids": [1, 2]})")}},
                         {"training rows"}));
  EXPECT_EQ(names_in(scratch_ / "out"), (Names{".cache", "checkpoint-5"}));
  ASSERT_TRUE(succeeds("out", {{"gradient_checkpointing", "true"}},
                       {"Resuming from checkpoint-5", "gradient_checkpointing from false"}));
  EXPECT_TRUE(are_identical("out", "whole"));

  const Flags overwrite{{"overwrite_output_dir", "true"}};
  EXPECT_TRUE(succeeds("out", overwrite, {"Resuming from checkpoint-10"}));
  EXPECT_TRUE(is_refused("out", from("out/checkpoint-5"), {"already holds checkpoint-10"}));
  EXPECT_TRUE(is_refused("out", overwrite | Flags{{"dataset_name", "nowhere"}}, {"nowhere"}));
  EXPECT_EQ(checkpoints("out"), (Names{"checkpoint-5", "checkpoint-10"}));
  ASSERT_TRUE(succeeds("out", overwrite | Flags{{"max_steps", "3"}},
                       {"set aside checkpoint-10 and 1 more", "max_steps from 10 to 3"}));
  EXPECT_EQ(checkpoints("out"), (Names{"checkpoint-3", "earlier-runs"}));
  ASSERT_TRUE(succeeds("out", overwrite | Flags{{"max_steps", "3"}, {"resume_from_checkpoint", "false"}},
                       {"earlier-runs/2"}));
  ASSERT_TRUE(succeeds("again", from("out/earlier-runs/1/checkpoint-5")));
  EXPECT_TRUE(are_identical("again", "whole"));
}

TEST_F(Saving, AnotherProgramsCheckpointsAreSetAsideOnlyWhenAsked) {
  ASSERT_TRUE(succeeds("out", {{"max_steps", "5"}}));
  for (const std::string name : {"checkpoint-2", "checkpoint-10"}) {
    fs::create_directory(scratch_ / "out" / name);
    scratch_.write("out/" + name + "/optimizer.pt", "moments");
    EXPECT_TRUE(is_refused("out", latest_, {name + ", which troupe did not write"}));
  }
  ASSERT_TRUE(succeeds("out", latest_ | Flags{{"overwrite_output_dir", "true"}}, {"from checkpoint-5"}));
  EXPECT_EQ(checkpoints("out"), (Names{"checkpoint-5", "checkpoint-10", "earlier-runs"}));
  EXPECT_EQ(read_file(scratch_ / "out/earlier-runs/1/checkpoint-10/optimizer.pt"), "moments");
}

TEST_F(Saving, MoreCheckpointsThanTheDiskHoldsAreRefusedAtTheStart) {
  EXPECT_TRUE(is_refused("out", {{"max_steps", "2e9"}, {"save_steps", "1"}},
                         {"2000000000 checkpoints", "save_total_limit"}));
}

class NotFinite : public SavingJobs {
 protected:
  Flags with_weight(const std::string& tensor, float value, const Box& box = {{0, 1}, {0, 1}}) const {
    const fs::path folder = scratch_ / tensor;
    fs::copy(fixture("models/llama"), folder);
    TensorFiles(folder, TensorFiles::Access::write).write(tensor, box, View::vector(&value, DType::f32, 1));
    return {{"model_name_or_path", folder}, {"train_sampling_strategy", "sequential"}, {"save_steps", "1"}};
  }
};

TEST_F(NotFinite, ALossNamesItsStepRowsAndFirstLayerAndIsNotRetried) {
  const Flags split{{"num_processes", "4"},
                    {"tensor_parallel_size", "2"},
                    {"sequence_parallel_size", "2"},
                    {"gradient_checkpointing", "true"}};
  for (const auto& [tensor, place] :
       Flags{{"model.layers.0.mlp.down_proj.weight", "the output of model.layers.0;"},
             {"model.layers.1.self_attn.q_proj.weight", "the output of model.layers.1;"},
             {"model.norm.weight", "the head;"}}) {
    const Ended ended = run("out", split | with_weight(tensor, NAN));
    EXPECT_TRUE(
        ends_with(1, ended, {"the loss of step 1 is not finite, first in " + place, "rows.jsonl:1, 2\n"}));
    EXPECT_FALSE(mentions(ended.messages, {"Restart"}));
    EXPECT_FALSE(fs::exists(scratch_ / "out"));
  }
}

TEST_F(NotFinite, ABadStepReachesNoCheckpoint) {
  // Only the fourth row has the id whose embedding overflows in fp16.
  const Flags job =
      random_job(scratch_, Json::object(), {}) | Flags{{"train_sampling_strategy", "sequential"},
                                                       {"per_device_train_batch_size", "1"},
                                                       {"save_strategy", "steps"},
                                                       {"save_steps", "1"},
                                                       {"fp16", "true"},
                                                       {"initial_scale_power", "4"}};
  float huge = 1e6;
  TensorFiles(scratch_ / "model", TensorFiles::Access::write)
      .write("model.embed_tokens.weight", {{9, 10}, {0, 1}}, View::vector(&huge, DType::f32, 1));
  const std::string sound = "{\"input_ids\": [1, 2, 3]}\n";
  scratch_.write("rows.jsonl", sound + "\n" + sound + sound + "{\"input_ids\": [9, 2]}\n" + sound);
  EXPECT_TRUE(ends_with(1, run("out", job),
                        {"step 4", "the output of model.embed_tokens", "use bf16", "rows.jsonl:5\n"}));
  EXPECT_FALSE(checkpoints("out").contains("checkpoint-4") || checkpoints("out").contains("checkpoint-5"));
  EXPECT_TRUE(succeeds("out", job | latest_ | Flags{{"fp16", "false"}}));
}

TEST_F(NotFinite, AGradientNamesTheLayerThatBackwardMetFirst) {
  const Flags job{
      {"fp16", "true"}, {"initial_scale_power", "30"}, {"min_loss_scale", "1073741824"}, {"hysteresis", "1"}};
  EXPECT_TRUE(
      ends_with(1, run("out", job),
                {"gradient of step 1 overflows even at min_loss_scale", "first in ", "The step's rows are"}));
}

TEST_F(NotFinite, WeightsThatAnUpdateOverflowsAreNotSaved) {
  const Flags job{{"optim", "sgd"}, {"learning_rate", "2e9"}, {"weight_decay", "2e9"}, {"warmup_steps", "0"}};
  EXPECT_TRUE(ends_with(
      1, run("out", job | with_weight("model.embed_tokens.weight", 1e25F) | Flags{{"max_steps", "1"}}),
      {"lower learning_rate"}));
  EXPECT_FALSE(fs::exists(scratch_ / "out"));
}

}  // namespace
}  // namespace troupe::test
