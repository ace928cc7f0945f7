#include <algorithm>
#include "config/compat/flag_rules.hpp"

#include "config/setting_value.hpp"
#include "core/error.hpp"
#include "tests/config/resolved.hpp"

namespace troupe::test {
namespace {

using Items = std::vector<std::string>;

TEST(ForeignFlags, EachChangesASettingOrIsReportedOrRefused) {
  for (const std::string_view name : foreign_names()) {
    for (const char* value : {"true", "false", "2", "none"}) {
      try {
        const char* objective = name == "loss_weights"             ? "dpo"
                                : name.find("reward") != name.npos ? "grpo"
                                                                   : "sft";
        const Resolved job(Flags{{"objective", objective}, {std::string(name), value}});
        const bool is_heard = std::ranges::any_of(job.all, [&](const auto& entry) {
          return entry.first != "model_name_or_path" && entry.first != "objective" &&
                 entry.second.origin.find("the test") != std::string::npos;
        });
        EXPECT_TRUE(is_heard) << name << " " << value;
      } catch (const InputError& error) {
        EXPECT_TRUE(mentions(error.what(), {value})) << name;
      }
    }
  }
}

TEST(ForeignFlags, OldNamesAndNegationsAreHonoured) {
  const Settings settings = Resolved(Flags{{"evaluation_strategy", "epoch"},
                                           {"validation_file", "v.jsonl"},
                                           {"max_seq_length", "77"},
                                           {"no_cuda", "true"},
                                           {"no_completion_only_loss", "true"},
                                           {"torch_dtype", "bfloat16"},
                                           {"log_level", "passive"},
                                           {"metric_for_best_model", "eval_f1"},
                                           {"fsdp", "shard_grad_op auto_wrap"}})
                                .settings;
  EXPECT_EQ(settings.eval_strategy, "epoch");
  EXPECT_EQ(settings.max_length, 77);
  EXPECT_EQ(settings.use_cpu, true);
  EXPECT_FALSE(settings.completion_only_loss);
  EXPECT_TRUE(settings.bf16);
  EXPECT_EQ(settings.log_level, "info");
  EXPECT_EQ(settings.metric_for_best_model, "f1");
  EXPECT_EQ(settings.zero_stage, 2);
  EXPECT_FALSE(Resolved(Flags{{"dtype", "bfloat16"}, {"fp16", "true"}}).settings.bf16);
  EXPECT_EQ(Resolved(Flags{{"nproc_per_node", "3"}}, 8, 2).settings.num_processes, 6);
  EXPECT_TRUE(refuses_job({{"max_seq_length", "5"}, {"max_length", "6"}}, {"max_seq_length", "5", "6"}));
  EXPECT_TRUE(refuses_job({{"metric_for_best_model", "bleu"}}, {"bleu", "accuracy"}));
  EXPECT_TRUE(refuses_job({{"deepsped", "x"}}, {"nearest is deepspeed"}));
}

TEST(ForeignFlags, OnlyTheValuesThatChangeTheResultAreRefused) {
  const Resolved job(Flags{{"hub_model_id", "mine"},
                           {"label_smoothing_factor", "0.0"},
                           {"no_use_dora", "true"},
                           {"packing_strategy", "bfd"},
                           {"hub_token", "hf_secret"},
                           {"lora_r", "4"},
                           {"model_init_kwargs", R"({"attn_implementation": "sdpa"})"}});
  EXPECT_TRUE(mentions(job.report(), {"no effect, from the test: hub_model_id (without push_to_hub), "
                                      "hub_token, label_smoothing_factor, lora_r (without use_peft), "
                                      "packing_strategy (without packing), use_dora\n",
                                      "attn_implementation"}));
  EXPECT_EQ(job.report().find("hf_secret"), std::string::npos);
  EXPECT_TRUE(
      refuses_job({{"label_smoothing_factor", "0.1"}}, {"label_smoothing_factor", "0.1", "not supported"}));
  EXPECT_TRUE(refuses_job({{"no_average_tokens_across_devices", "true"}}, {"not supported"}));
  EXPECT_TRUE(refuses_job({{"accelerator_config", R"({"split_batches": true})"}}, {"split_batches"}));
  EXPECT_TRUE(refuses_job({{"model_init_kwargs", R"({"rope_theta": 1})"}}, {"rope_theta"}));
  EXPECT_TRUE(refuses_job({{"mixed_precision", "fp8"}}, {"fp8", "bf16"}));
}

TEST(ForeignFlags, QuantisationHasTheNamesOfTrlAndOfTransformers) {
  const Resolved job(Flags{{"model_init_kwargs", R"({"load_in_4bit": true, "bnb_4bit_quant_type": "fp4"})"},
                           {"bnb_4bit_use_double_quant", "true"},
                           {"bnb_4bit_quant_storage", "bfloat16"},
                           {"optim", "paged_adamw_8bit"}});
  EXPECT_TRUE(job.settings.load_in_4bit && job.settings.use_bnb_nested_quant &&
              job.settings.has_8bit_moments());
  EXPECT_EQ(job.settings.bnb_4bit_quant_type, "fp4");
  EXPECT_TRUE(mentions(job.report(), {"no effect", "bnb_4bit_quant_storage"}));
  EXPECT_FALSE(settings_of({{"optim", "paged_adamw_32bit"}}).has_8bit_moments());
  EXPECT_TRUE(
      mentions(Resolved(Flags{{"use_bnb_nested_quant", "true"}}).report(), {"(without load_in_4bit)"}));
  EXPECT_TRUE(
      refuses_job({{"load_in_4bit", "true"}, {"load_in_8bit", "true"}}, {"load_in_4bit", "load_in_8bit"}));
  EXPECT_TRUE(refuses_job({{"bnb_4bit_quant_type", "int4"}}, {"int4", "nf4"}));
}

TEST(ImpliedSettings, HoldUnlessTheyAreGiven) {
  const Flags pure{{"pure_bf16", "true"}};
  EXPECT_EQ(settings_of(pure | Flags{{"dtype", "float16"}}).dtype(), DType::bf16);
  EXPECT_TRUE(refuses_job(pure | Flags{{"fp16", "true"}}, {"pure_bf16", "fp16"}));
  EXPECT_TRUE(refuses_job(pure | Flags{{"bf16", "false"}}, {"pure_bf16", "bf16 is false"}));

  const Flags offloading{{"activation_offloading", "true"}};
  EXPECT_TRUE(settings_of(offloading).gradient_checkpointing &&
              settings_of(offloading).activation_offloading);
  const Resolved idle(offloading | Flags{{"gradient_checkpointing", "false"}});
  EXPECT_FALSE(idle.settings.gradient_checkpointing || idle.settings.activation_offloading);
  EXPECT_TRUE(mentions(idle.report(), {"activation_offloading (without gradient_checkpointing)"}));
}

TEST(ForeignFlags, ReportToKeepsTheTrackersThatTroupeHas) {
  EXPECT_EQ(settings_of({{"report_to", "none"}}).report_to, Items{});
  EXPECT_EQ(settings_of({{"report_to", "all"}}).report_to, Items{"tensorboard"});
  const Resolved job(Flags{{"report_to", "wandb,comet_ml,MLflow"}});
  EXPECT_EQ(job.settings.report_to, (Items{"wandb", "mlflow"}));
  EXPECT_TRUE(mentions(job.report(), {"no effect", "report_to comet_ml"}));
}

TEST(ForeignFlags, OneLineNamesTheDefaultsThatTrlWouldNotUse) {
  EXPECT_TRUE(mentions(Resolved(Flags{}).report(),
                       {"learning_rate 5e-05 (TRL: 2e-05), fp32 (TRL: bf16), gradient_checkpointing off"}));
  EXPECT_EQ(Resolved(Flags{{"learning_rate", "5e-5"}, {"fp16", "true"}, {"gradient_checkpointing", "false"}})
                .report(),
            "\n");
}

TEST(BestModel, NeedsEvaluationsAndSavesThatLineUp) {
  const Flags job{{"load_best_model_at_end", "true"}, {"eval_split", "0.1"}};
  EXPECT_TRUE(refuses_job({{"load_best_model_at_end", "true"}}, {"eval_split"}));
  EXPECT_TRUE(refuses_job(job, {"eval_strategy is not given"}));
  EXPECT_TRUE(refuses_job(job | Flags{{"eval_strategy", "epoch"}}, {"save_strategy is steps"}));
  EXPECT_TRUE(refuses_job(job | Flags{{"eval_steps", "300"}}, {"save_steps 500", "eval_steps 300"}));
  EXPECT_TRUE(refuses_job(job | Flags{{"eval_steps", "0.5"}}, {"fractions"}));
  EXPECT_NO_THROW(Resolved(job | Flags{{"eval_steps", "0.1"}, {"save_steps", "0.3"}}));
  EXPECT_NO_THROW(Resolved(job | Flags{{"eval_strategy", "epoch"}, {"save_strategy", "epoch"}}));
}

class Sources : public testing::Test {
 protected:
  Flags accelerate(const std::string& yaml) const {
    return {{"config_file", scratch_.write("accelerate.yaml", yaml)}};
  }
  Flags job_file(const std::string& yaml) const { return {{"config", scratch_.write("job.yaml", yaml)}}; }

  Scratch scratch_;
};

TEST_F(Sources, FlagsOverrideTheJobFileAndThatTheAccelerateFile) {
  const Settings settings =
      Resolved(accelerate("num_processes: 8\nmixed_precision: bf16\nmain_process_port: 7\nuse_cpu: false") |
               job_file("num_processes: 4\nmax_seq_length: 9\npush_to_hub: true\npacking: true\nreport_to: "
                        "[tensorboard]") |
               Flags{{"max_length", "5"},
                     {"fp16", "true"},
                     {"push_to_hub", "false"},
                     {"no_packing", "true"},
                     {"report_to", "none"}})
          .settings;
  EXPECT_EQ(settings.num_processes, 4);
  EXPECT_EQ(settings.max_length, 5);
  EXPECT_EQ(settings.dtype(), DType::f16);
  EXPECT_EQ(settings.main_process_port, 7);
  EXPECT_EQ(settings.use_cpu, std::nullopt);
  EXPECT_FALSE(settings.packing);
  EXPECT_TRUE(settings.report_to.empty());
}

TEST_F(Sources, TheFaultsOfAllOfThemAreRefusedAtOnce) {
  EXPECT_TRUE(refuses_job(
      accelerate("num_proceses: 2\nmachine_rnk: 0") |
          job_file("lerning_rate: 1\nuse_dora: true\noptim: paged_lion_8bit\nseed: [1]") |
          Flags{{"max_lenght", "9"}, {"deepspeed", "{amp: {enabled: true}, zero_optimization: {stag: 1}}"}},
      {"num_proceses", "machine_rnk", "lerning_rate", "use_dora", "paged_lion_8bit", "job.yaml:4: seed",
       "max_lenght", "amp is not", "zero_optimization.stag"}));
  std::string keys;
  for (int key = 0; key < 5000; ++key) keys += fmt::format("key{}: 1\n", key);
  EXPECT_TRUE(refuses_job(job_file(keys), {"key49 ", "The rest were not checked"}));
}

TEST_F(Sources, ANullLengthIsNoLimit) {
  EXPECT_EQ(Resolved(job_file("max_length: null")).settings.max_length, unlimited_length);
  EXPECT_TRUE(refuses_job(job_file("max_length: null\npacking: true"), {"packing", "job.yaml:1"}));
}

TEST_F(Sources, AnAccelerateFileHasDeepSpeedInlineOrByName) {
  const Settings inside =
      Resolved(accelerate("distributed_type: DEEPSPEED\ndeepspeed_config:\n  gradient_clipping: 0.5\n"
                          "  gradient_accumulation_steps: auto\n  offload_optimizer_device: cpu\n  "
                          "zero3_init_flag: true\n  seq_parallel_communication_data_type: bf16"))
          .settings;
  EXPECT_EQ(inside.zero_stage, 2);
  EXPECT_EQ(inside.max_grad_norm, 0.5);
  EXPECT_TRUE(inside.offloads_state());

  const std::string by_name =
      "distributed_type: DEEPSPEED\nmixed_precision: 'no'\ndeepspeed_config:\n  deepspeed_config_file: " +
      scratch_.write("ds.json", "{bf16: {enabled: true}, gradient_clipping: 3}").string();
  const Settings named = Resolved(accelerate(by_name)).settings;
  EXPECT_EQ(named.zero_stage, 0);
  EXPECT_TRUE(named.bf16);
  EXPECT_TRUE(
      refuses_job(accelerate(by_name + "\n  gradient_clipping: 2"), {"accelerate.yaml:5", "ds.json:1"}));
  EXPECT_FALSE(Resolved(accelerate(by_name) | Flags{{"deepspeed", "{}"}}).settings.bf16);
}

TEST_F(Sources, AnEmptyAccelerateFileIsNotTakenForOneRank) {
  EXPECT_TRUE(refuses_job(accelerate("# nothing\n"), {"accelerate.yaml is empty"}));
}

TEST_F(Sources, AnAccelerateFileGivesTheMesh) {
  const std::string yaml =
      "num_processes: 8\nparallelism_config:\n  parallelism_config_tp_size: 2\n  parallelism_config_cp_size: "
      "1\n"
      "  parallelism_config_sp_size: 2\n  parallelism_config_sp_backend: deepspeed\n  "
      "parallelism_config_dp_shard_size: 2\n";
  const Settings settings = Resolved(accelerate(yaml)).settings;
  EXPECT_EQ(settings.tensor_parallel_size, 2);
  EXPECT_EQ(settings.sequence_parallel_size, 2);
  EXPECT_EQ(settings.zero_stage, 3);
  EXPECT_TRUE(refuses_job(accelerate(yaml) | Flags{{"num_processes", "4"}},
                          {"accelerate.yaml:7", "use num_processes 8"}));
  EXPECT_EQ(Resolved(accelerate("distributed_type: 'NO'\nnum_processes: 8"), 4).settings.num_processes, 1);
  EXPECT_EQ(
      Resolved(
          accelerate(
              "distributed_type: FSDP\nfsdp_config:\n  fsdp_reshard_after_forward: false\n  fsdp_version: 2"))
          .settings.zero_stage,
      2);
  EXPECT_TRUE(refuses_job(accelerate("distributed_type: XLA"), {"accelerate.yaml:1", "XLA"}));
  EXPECT_TRUE(refuses_job(accelerate("num_proceses: 2"), {"nearest is num_processes"}));
  EXPECT_TRUE(refuses_job(accelerate("learning_rate: 2"), {"without --config_file"}));
}

TEST_F(Sources, ExpandingAgainChangesNothingAndOpensNoFile) {
  const GivenSettings once = expand_settings(given(
      accelerate("distributed_type: DEEPSPEED\ngpu_ids: [0, 1]\ndebug: true") |
      job_file("report_to: [all, wandb]\nmax_length:\ndatasets: [{path: a}]\ntest_split_size: 9") |
      Flags{{"deepspeed",
             scratch_.write("ds.json", "{train_batch_size: 4, typo: 1, scheduler: {type: WarmupLR}}")}}));
  std::filesystem::remove_all(scratch_.path());
  const GivenSettings twice = expand_settings(once);
  ASSERT_EQ(twice.size(), once.size());
  for (const auto& [name, value] : once) {
    EXPECT_EQ(twice.at(name).text, value.text);
    EXPECT_EQ(twice.at(name).origin, value.origin);
  }
}

TEST(ForeignFlags, AcceleratesOwnAccumulationCounts) {
  const Resolved job(Flags{{"accelerator_config", R"({"gradient_accumulation_kwargs": {"num_steps": 4}})"}});
  EXPECT_EQ(job.settings.gradient_accumulation_steps, 4);
}

}  // namespace
}  // namespace troupe::test
