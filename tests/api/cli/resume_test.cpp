#include "core/random.hpp"
#include "io/checksum.hpp"
#include "tests/api/cli/saving_fixture.hpp"
#include "tests/harness/model_copy.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

using Resume = SavingJobs;

const Flags four_ranks{{"num_processes", "4"},
                       {"tensor_parallel_size", "2"},
                       {"zero_stage", "3"},
                       {"per_device_train_batch_size", "1"}};

// Step 5 lies within the second epoch, between two log entries, and before an evaluation.
TEST_F(Resume, TheSameLayoutGoesOnBitForBit) {
  const Flags evaluating{{"eval_dataset_name", scratch_.write("held.jsonl", R"({"input_ids": [1, 2, 3]})")},
                         {"eval_steps", "5"}};
  const Flags overflowing{
      {"fp16", "true"}, {"initial_scale_power", "18"}, {"loss_scale_window", "2"}, {"save_dtype", "float32"}};
  int index = 0;
  for (const Flags& variant : {evaluating, four_ranks | overflowing,
                               four_ranks | Flags{{"bf16", "true"}, {"offload_param_device", "cpu"}},
                               Flags{{"optim", "sgd"},
                                     {"packing", "true"},
                                     {"max_length", "16"},
                                     {"num_processes", "2"},
                                     {"zero_stage", "1"}}}) {
    const std::string whole = fmt::format("whole{}", ++index);
    ASSERT_TRUE(succeeds(whole, variant));
    for (const char* checkpoint : {"checkpoint-5", "checkpoint-10"}) {
      ASSERT_TRUE(succeeds(whole + checkpoint, variant | from(whole + "/" + checkpoint), {"Resuming from"}));
      EXPECT_TRUE(are_identical(whole + checkpoint, whole)) << index << checkpoint;
    }
  }
}

TEST_F(Resume, AnyLayoutTakesUpAnyOthersCheckpoint) {
  ASSERT_TRUE(succeeds("plain"));
  const Tensors start = read_tensors(fixture("models/qwen3"));
  const Tensors expected = change_between(start, read_tensors(scratch_ / "plain"));
  const auto layout = [](RandomKey key) {
    const int64_t tensor = 1 + key[0].below(2);
    const int64_t sequence = 1 + key[1].below(tensor == 1 ? 3 : 2);
    const int64_t data = tensor * sequence > 2 ? 1 : 1 + key[2].below(2);
    return Flags{{"num_processes", std::to_string(data * sequence * tensor)},
                 {"tensor_parallel_size", std::to_string(tensor)},
                 {"sequence_parallel_size", std::to_string(sequence)},
                 {"zero_stage", std::to_string(key[3].below(4))},
                 {"overwrite_output_dir", "true"},
                 {"resume_from_checkpoint", "false"},
                 {"per_device_train_batch_size", std::to_string(2 / data)},
                 {"offload_optimizer_device", key[4].below(2) == 0 ? "cpu" : "none"}};
  };
  for (uint64_t seed = 0; seed < 8; ++seed) {
    ASSERT_TRUE(succeeds("before", layout(RandomKey(seed)[0])));
    ASSERT_TRUE(succeeds("after", layout(RandomKey(seed)[1]) | from("before/checkpoint-5")));
    // The change is about a hundredth of the weights, whose own rounding it inherits.
    EXPECT_TRUE(tensors_near(change_between(start, read_tensors(scratch_ / "after")), expected, 2e-4))
        << seed;
  }
}

TEST_F(Resume, TheCheckpointOfFormatOneOpens) {
  ASSERT_TRUE(succeeds("whole"));
  ASSERT_TRUE(
      succeeds("resumed", {{"resume_from_checkpoint", fixture("checkpoints/format-1")}}, {"after step 5"}));
  const Tensors start = read_tensors(fixture("models/qwen3"));
  EXPECT_TRUE(tensors_near(change_between(start, read_tensors(scratch_ / "resumed")),
                           change_between(start, read_tensors(scratch_ / "whole")), 2e-4));
  const std::vector<Json> log = logged(scratch_ / "resumed", "loss");
  ASSERT_EQ(log.size(), 5);
  for (size_t entry = 0; entry < log.size(); ++entry)
    EXPECT_NEAR(
        log[entry]["loss"].get<double>() / logged(scratch_ / "whole", "loss")[entry]["loss"].get<double>(), 1,
        2e-5);
}

TEST_F(Resume, ChangesAreRefusedUnlessAskedFor) {
  ASSERT_TRUE(succeeds("first"));
  const Flags resumed = from("first/checkpoint-5");
  const std::string rows = read_file(fixture("models/rows.jsonl"));
  const Flags more_rows{{"dataset_name", scratch_.write("more.jsonl", rows + rows)}};
  const Flags larger_batch{{"gradient_accumulation_steps", "2"}};
  EXPECT_TRUE(is_refused("next", resumed | more_rows, {"rows from 7 to 14", "--resume_with_changes"}));
  EXPECT_TRUE(is_refused("next", resumed | Flags{{"max_length", "4"}}, {"fingerprint"}));
  EXPECT_TRUE(is_refused("next", resumed | Flags{{"seed", "1"}}, {"seed from 42 to 1"}));
  EXPECT_TRUE(is_refused("next", resumed | larger_batch, {"global batch from 2 to 4"}));
  EXPECT_TRUE(is_refused("next", resumed | Flags{{"dataloader_drop_last", "true"}},
                         {"dataloader_drop_last from false to true"}));
  const Flags asked = resumed | Flags{{"resume_with_changes", "true"},
                                      {"max_steps", "-1"},
                                      {"num_train_epochs", "2"},
                                      {"logging_steps", "1"}};
  EXPECT_TRUE(is_refused("next", asked | Flags{{"optim", "sgd"}}, {"made with AdamW"}));
  EXPECT_TRUE(
      is_refused("next", asked | Flags{{"model_name_or_path", fixture("models/llama")}}, {"another model"}));
  EXPECT_TRUE(is_refused("next", resumed | Flags{{"max_steps", "4"}}, {"at step 5", "ends at step 4"}));
  EXPECT_FALSE(fs::exists(scratch_ / "next"));

  // Five rows of the second epoch are left, and every row has then been seen twice.
  ASSERT_TRUE(succeeds("batch", asked | larger_batch, {"from the same row"}));
  EXPECT_EQ(logged(scratch_ / "batch", "loss").back()["step"], 7);
  EXPECT_EQ(logged(scratch_ / "batch", "loss").back()["num_tokens"],
            logged(scratch_ / "first", "loss").at(3)["num_tokens"]);
  ASSERT_TRUE(succeeds("data", asked | more_rows, {"from its beginning"}));
  EXPECT_EQ(logged(scratch_ / "data", "loss").back()["step"], 5 + 14);
}

TEST_F(Resume, LatestPassesOverDamageAndANamedCheckpointIsRefused) {
  const Flags often{{"save_steps", "2"}, {"num_processes", "2"}, {"per_device_train_batch_size", "1"}};
  ASSERT_TRUE(succeeds("whole", often));
  fs::copy(scratch_ / "whole", scratch_ / "out", fs::copy_options::recursive);
  damage("out/checkpoint-10/rank-00001.safetensors");
  damage("out/checkpoint-8/manifest.json");
  fs::resize_file(scratch_ / "out/checkpoint-6/rank-00000.safetensors", 5000);
  fs::remove(scratch_ / "out/checkpoint-4/rank-00001.safetensors");
  EXPECT_TRUE(is_refused("other", often | from("out/checkpoint-10"),
                         {"checkpoint-10/rank-00001.safetensors is damaged"}));
  EXPECT_TRUE(is_refused("other", often | from("out/checkpoint-8"), {"checkpoint-8/manifest.json"}));
  EXPECT_TRUE(is_refused("other", often | from("out/checkpoint-6"), {"checkpoint-6/rank-00000.safetensors"}));
  EXPECT_TRUE(is_refused("other", often | from("out/checkpoint-4"), {"checkpoint-4/rank-00001.safetensors"}));
  EXPECT_TRUE(is_refused("other", often | from("out"), {"manifest.json is missing"}));
  EXPECT_TRUE(is_refused("other", often | from("nowhere"), {"not a folder"}));
  ASSERT_TRUE(
      succeeds("out", often | latest_,
               {"passing over checkpoint-10", "passing over checkpoint-4", "Resuming from checkpoint-2"}));
  EXPECT_TRUE(are_identical("out", "whole"));
  EXPECT_TRUE(succeeds("out", often | latest_, {"Resuming from checkpoint-10"}));
}

TEST_F(Resume, LatestStartsAfreshOnlyIfThereIsNoCheckpointAtAll) {
  ASSERT_TRUE(succeeds("out", latest_ | Flags{{"save_steps", "10"}}, {"no checkpoint yet"}));
  damage("out/checkpoint-10/rank-00000.safetensors");
  EXPECT_TRUE(is_refused("out", latest_, {"no run can resume"}));
}

TEST_F(Resume, ATruthValueMeansLatestOrNone) {
  ASSERT_TRUE(succeeds("out", {{"resume_from_checkpoint", "false"}}));
  EXPECT_TRUE(succeeds("out", {{"resume_from_checkpoint", "True"}}, {"Resuming from checkpoint-10"}));
}

void edit_manifest(const fs::path& checkpoint, const Json& patch) {
  Json manifest = read_json_object(checkpoint / "manifest.json");
  manifest.merge_patch(patch);
  manifest.erase("checksum");
  manifest["checksum"] = checksum_text(checksum_of_text(manifest.dump()));
  write_json(checkpoint / "manifest.json", manifest);
}

TEST_F(Resume, ACheckpointMayLackLaterSettings) {
  ASSERT_TRUE(succeeds("out"));
  Json removed;
  for (const char* name :
       {"expert_parallel_size", "router_aux_loss_coef", "problem_type", "num_labels", "lora_task_type"})
    removed[name] = nullptr;
  edit_manifest(scratch_ / "out/checkpoint-5", {{"settings", removed}});
  ASSERT_TRUE(succeeds("resumed", from("out/checkpoint-5")));
  EXPECT_TRUE(are_identical("out", "resumed"));
}

TEST_F(Resume, ALaterFormatIsNeverPassedOver) {
  ASSERT_TRUE(succeeds("out"));
  edit_manifest(scratch_ / "out/checkpoint-10", {{"format_version", 3}});
  EXPECT_TRUE(is_refused("out", latest_, {"format version 3", "newer troupe"}));
}

TEST_F(Resume, FormatOneKeepsItsLengthAndItsPlaceAmongRowsThatNowEncodeBetter) {
  const auto rows = [&](const std::string& second_answer) {
    std::string long_answer;
    for (int word = 0; word < 600; ++word) long_answer += " q7";
    return Flags{
        {"model_name_or_path", fixture("../../examples/alpaca_lora/model")},
        {"dataset_name", scratch_.write("rows.csv", "prompt,completion\nWhat is ,the rank\nB," +
                                                        second_answer + "\nC," + long_answer + "\n")},
        {"train_sampling_strategy", "sequential"},
        {"per_device_train_batch_size", "1"},
        {"logging_steps", "1"}};
  };
  ASSERT_TRUE(succeeds("out", rows("b") | Flags{{"max_steps", "1"}}));
  edit_manifest(scratch_ / "out/checkpoint-1",
                {{"format_version", 1}, {"lineage", nullptr}, {"settings", nullptr}, {"inputs", nullptr}});
  ASSERT_TRUE(
      succeeds("out", rows("") | latest_ | Flags{{"max_steps", "2"}}, {"encode better", "max_length 1024"}));
  ASSERT_TRUE(succeeds("out", rows("") | latest_ | Flags{{"max_steps", "3"}}));
  const std::vector<Json> log = logged(scratch_ / "out", "loss");
  EXPECT_EQ(log.at(1)["loss"], 0);
  EXPECT_EQ(log.at(2)["num_tokens"].get<int>() - log.at(1)["num_tokens"].get<int>(), 1024);
  // Rows of ids encode as they did, so a change in those is still seen.
  EXPECT_TRUE(is_refused("ids",
                         {{"resume_from_checkpoint", fixture("checkpoints/format-1")}, {"max_length", "4"}},
                         {"fingerprint"}));
}

TEST_F(Resume, EveryInputIsFingerprintedWhole) {
  const auto held_out = [&](const std::string& ids) {
    return Flags{{"eval_dataset_name", scratch_.write("held.jsonl", "{\"input_ids\": " + ids + "}")},
                 {"eval_strategy", "steps"},
                 {"eval_steps", "5"},
                 {"load_best_model_at_end", "true"}};
  };
  const Flags edited{{"model_name_or_path", copy_model("qwen3", scratch_ / "edited", Json::object(),
                                                       [](std::string& name, std::vector<float>& values) {
                                                         if (name == "model.embed_tokens.weight")
                                                           values[values.size() / 2] += 1;
                                                       })}};
  const Flags stretched{
      {"model_name_or_path", copy_model("qwen3", scratch_ / "stretched", {{"rms_norm_eps", 0.1}})}};
  for (const std::string lora : {"false", "true"}) {
    const Flags kind{{"use_peft", lora}};
    ASSERT_TRUE(succeeds(lora, kind | held_out("[1, 2]")));
    const Flags resumed = kind | from(lora + "/checkpoint-5");
    EXPECT_TRUE(is_refused("next", resumed | held_out("[1, 2]") | edited,
                           {"the model's weights", "resume_with_changes"}));
    EXPECT_TRUE(is_refused("next", resumed | held_out("[1, 2]") | stretched, {"config.json"}));
    EXPECT_TRUE(is_refused("next", resumed | held_out("[1, 3]"), {"held-out rows", "best model"}));
  }
  ASSERT_TRUE(succeeds("next",
                       from("false/checkpoint-5") | held_out("[1, 3]") |
                           Flags{{"resume_with_changes", "true"}, {"weight_decay", "0"}},
                       {"Changed since the checkpoint", "weight_decay from 0.1 to 0"}));
  // Step 5 is evaluated again, since its first loss was on other rows.
  EXPECT_EQ(logged(scratch_ / "next", "eval_loss").size(), 3);
}

TEST_F(Resume, LatestPassesOverAHalfDeletedCheckpointAndTrimsWhatAKillLeft) {
  ASSERT_TRUE(succeeds("out", {{"save_steps", "2"}}));
  for (const char* name : {"manifest.json", "rank-00000.safetensors"})
    fs::remove(scratch_ / "out/checkpoint-4" / name);
  ASSERT_TRUE(succeeds("out", latest_ | Flags{{"save_total_limit", "2"}}));
  EXPECT_EQ(checkpoints("out"), (Names{"checkpoint-4", "checkpoint-8", "checkpoint-10"}));
}

TEST_F(Resume, AJobThatNamesACheckpointElsewhereGoesOnFromItsOwnWhenRepeated) {
  ASSERT_TRUE(succeeds("whole", {{"save_steps", "2"}}));
  const Flags forked =
      from("whole/checkpoint-2") | Flags{{"save_steps", "2"}, {"overwrite_output_dir", "true"}};
  ASSERT_TRUE(succeeds("out", forked));
  fs::remove_all(scratch_ / "out/checkpoint-10");
  EXPECT_TRUE(succeeds("out", forked, {"Resuming from checkpoint-8"}));
  EXPECT_TRUE(are_identical("out", "whole"));
  EXPECT_TRUE(succeeds("out", forked | from("whole/checkpoint-4"), {"set aside checkpoint-10"}));
}

TEST_F(Resume, AModelInItsOwnFolderMayBeTheRunsResultButNoOther) {
  const Flags in_place{{"model_name_or_path", copy_model("qwen3", scratch_ / "out", Json::object())},
                       {"overwrite_output_dir", "true"}};
  ASSERT_TRUE(succeeds("out", in_place));
  EXPECT_TRUE(
      succeeds("out", in_place | latest_ | Flags{{"max_steps", "11"}}, {"Resuming from checkpoint-10"}));
  copy_model("qwen3", scratch_ / "other", Json::object(),
             [](std::string& /*name*/, std::vector<float>& values) { values[0] += 1; });
  fs::rename(scratch_ / "other/model.safetensors", scratch_ / "out/model.safetensors");
  EXPECT_TRUE(is_refused("out", in_place | latest_ | Flags{{"max_steps", "12"}}, {"the model's weights"}));
}

TEST_F(Resume, LatestPassesOverWhatFormatOneMarkedAsSuperseded) {
  ASSERT_TRUE(succeeds("out"));
  for (const std::string& name : checkpoints("out"))
    scratch_.write(fmt::format("out/{}/superseded", name), "");
  EXPECT_TRUE(is_refused("out", latest_,
                         {"checkpoint-10, of a run that a later job began to overwrite", "and 1 more"}));
  ASSERT_TRUE(succeeds("out", from("out/checkpoint-10")));
  EXPECT_TRUE(succeeds("out", latest_, {"Resuming from checkpoint-10", "nothing is left to train"}));
}

}  // namespace
}  // namespace troupe::test
