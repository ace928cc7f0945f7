// The settings of dpo, kto, reward and grpo.
#include "config/objectives.hpp"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "config/generation_shape.hpp"
#include "config/setting_value.hpp"
#include "core/error.hpp"
#include "tests/config/resolved.hpp"

namespace troupe::test {
namespace {

using Texts = std::vector<std::string>;

Flags job_for(const std::string& objective, const Flags& more = {}) {
  return Flags{{"objective", objective}, {"dataset_name", "rows.jsonl"}} | more;
}

Settings resolved_for(const std::string& objective, const Flags& more = {}) {
  return Resolved(job_for(objective, more)).settings;
}

TEST(Objectives, EachHasItsOwnDefaults) {
  struct Expected {
    const char* objective;
    Goal goal;
    double learning_rate;
    double beta;
    const char* loss;
    bool disables_dropout;
    const char* order;
  };
  for (const Expected& expected : {Expected{"dpo", Goal::dpo, 1e-6, 0.1, "sigmoid", true, "random"},
                                   {"kto", Goal::kto, 1e-6, 0.1, "kto", true, "sequential"},
                                   {"reward", Goal::reward, 1e-4, 0, "sigmoid", true, "random"},
                                   {"grpo", Goal::grpo, 1e-6, 0, "dapo", false, "random"}}) {
    const Settings settings = resolved_for(expected.objective);
    EXPECT_EQ(settings.goal(), expected.goal);
    EXPECT_EQ(settings.learning_rate, expected.learning_rate) << expected.objective;
    EXPECT_EQ(settings.beta, expected.beta) << expected.objective;
    EXPECT_EQ(settings.loss_type, Texts{expected.loss});
    EXPECT_EQ(settings.disable_dropout, expected.disables_dropout) << expected.objective;
    EXPECT_EQ(settings.train_sampling_strategy, expected.order) << expected.objective;
    EXPECT_FALSE(settings.max_length);
  }
  EXPECT_EQ(settings_of({}).goal(), Goal::sft);
  EXPECT_EQ(settings_of({}).learning_rate, 5e-5);
  const Settings own = resolved_for(
      "kto",
      {{"learning_rate", "5e-5"}, {"train_sampling_strategy", "random"}, {"disable_dropout", "false"}});
  EXPECT_EQ(own.learning_rate, 5e-5);
  EXPECT_EQ(own.train_sampling_strategy, "random");
  EXPECT_EQ(own.disable_dropout, false);
}

TEST(Objectives, TheReportNamesOnlyTheDefaultsThatDifferFromTrl) {
  for (const std::string objective : {"dpo", "kto", "reward", "grpo"}) {
    const std::string report = Resolved(job_for(objective)).report();
    EXPECT_TRUE(mentions(report, {"unlike TRL's", "fp32 (TRL: bf16)", "gradient_checkpointing off"}));
    EXPECT_FALSE(mentions(report, {"learning_rate"}));
    EXPECT_EQ(static_cast<bool>(mentions(report, {"max_length"})), objective != "grpo");
  }
  EXPECT_EQ(
      Resolved(job_for("dpo", {{"max_length", "9"}, {"bf16", "true"}, {"gradient_checkpointing", "true"}}))
          .report(),
      "\n");
}

TEST(Objectives, ASettingOfAnotherOneIsRefusedWithItsCommand) {
  EXPECT_TRUE(refuses_job({{"beta", "0.1"}}, {"beta", "objective sft", "`troupe dpo`"}));
  EXPECT_TRUE(refuses_job({{"loss_type", "sigmoid"}}, {"loss_type", "`troupe dpo`"}));
  EXPECT_TRUE(refuses_job({{"loss_type", "dapo"}}, {"`troupe grpo`"}));
  EXPECT_TRUE(refuses_job({{"loss_type", "dft"}}, {"the loss is always nll"}));
  EXPECT_TRUE(mentions(Resolved(Flags{{"loss_type", "nll"}}).report(), {"no effect", "loss_type"}));
  EXPECT_TRUE(refuses_job(job_for("dpo", {{"num_generations", "4"}, {"desirable_weight", "2"}}),
                          {"`troupe grpo`", "`troupe kto`"}));
  EXPECT_TRUE(refuses_job(job_for("reward", {{"loss_type", "sigmoid"}}), {"objective reward"}));
  EXPECT_TRUE(refuses_job(job_for("sft", {{"temperature", "0.7"}}), {"`troupe predict`"}));
  // A job that predicts has no rows to train on.
  EXPECT_EQ(Resolved(Flags{{"temperature", "0"}}).settings.temperature, 0);
  EXPECT_TRUE(mentions(Resolved(job_for("dpo", {{"log_completions", "true"}})).report(),
                       {"no effect", "log_completions"}));
}

TEST(Objectives, NoneOfTheirSettingsPassesSupervisedTrainingInSilence) {
  for (const Declaration& setting : declarations()) {
    if (setting.name == "objective" ||
        (setting.group != "Objective" && setting.group != "Sampling" && setting.group != "GRPO"))
      continue;
    const std::string value =
        setting.default_text().empty() ? setting.is_switch() ? "true" : "2" : setting.default_text();
    EXPECT_TRUE(refuses_job(job_for("sft", {{std::string(setting.name), value}}), {setting.name}));
  }
}

TEST(Objectives, WhatOnlySupervisedTrainingCanDoIsRefused) {
  for (const char* objective : {"dpo", "kto", "reward", "grpo"}) {
    for (const auto& [name, value] : Flags{{"packing", "true"},
                                           {"assistant_only_loss", "true"},
                                           {"completion_only_loss", "false"},
                                           {"problem_type", "regression"},
                                           {"num_labels", "2"}})
      EXPECT_TRUE(refuses_job(job_for(objective, {{name, value}}), {name, objective}));
    EXPECT_FALSE(resolved_for(objective, {{"packing", "false"}}).packing);
  }
  EXPECT_TRUE(refuses_job(job_for("dpo", {{"num_labels", "1"}}), {"not a classifier"}));
  EXPECT_TRUE(refuses_job(job_for("dpo", {{"lora_task_type", "SEQ_CLS"}}), {"not a classifier"}));
  EXPECT_EQ(resolved_for("reward", {{"num_labels", "1"}}).num_labels, 1);
  for (const Flags& task : {Flags{}, Flags{{"lora_task_type", "CAUSAL_LM"}}})
    EXPECT_EQ(resolved_for("reward", task | Flags{{"use_peft", "true"}}).lora_task_type, "SEQ_CLS");
}

TEST(Objectives, LossesAndTheirWeightsAreChecked) {
  for (const char* weights : {"0.8,-2e-1", "[0.8, -0.2]", R"(["0.8", "-0.2"])"}) {
    const Settings settings = resolved_for("dpo", {{"loss_type", "IPO,sft"}, {"loss_weights", weights}});
    EXPECT_EQ(settings.loss_type, (Texts{"ipo", "sft"}));
    EXPECT_EQ(weights_in(settings.loss_weights, 2), (std::vector{0.8, -0.2}));
  }
  EXPECT_EQ(weights_in({}, 3), std::vector<double>(3, 1));
  EXPECT_TRUE(refuses_job(job_for("dpo", {{"loss_weights", "1,2"}}), {"give 1, not 2"}));
  EXPECT_TRUE(refuses_job(job_for("dpo", {{"loss_weights", "nan"}}), {"must be a number"}));
  EXPECT_TRUE(refuses_job(job_for("grpo", {{"reward_weights", "one"}}), {"must be a number"}));
  EXPECT_TRUE(refuses_job(job_for("dpo", {{"loss_type", "aot"}}), {"aot", "apo_zero"}));
  EXPECT_TRUE(refuses_job(job_for("dpo", {{"loss_type", "kto_pair,sft"}}), {"alone"}));
  EXPECT_TRUE(refuses_job(job_for("dpo", {{"loss_type", "ipo,ipo"}}), {"twice"}));
  EXPECT_TRUE(refuses_job(job_for("grpo", {{"loss_type", "grpo,dapo"}}), {"one loss"}));
  EXPECT_TRUE(refuses_job(job_for("dpo", {{"beta", "0"}}), {"above 0"}));
  EXPECT_TRUE(refuses_job(job_for("dpo", {{"label_smoothing", "0.5"}}), {"below 0.5"}));
  const Flags smoothed = job_for("dpo", {{"label_smoothing", "0.1"}});
  EXPECT_TRUE(mentions(Resolved(smoothed).report(), {"label_smoothing 0.1", "sigmoid", "robust"}));
  EXPECT_FALSE(mentions(Resolved(smoothed | Flags{{"loss_type", "robust"}}).report(), {"label_smoothing"}));
}

TEST(Objectives, GrpoTakesTrlsSpellingsAndRefusesWhatItCannotDo) {
  EXPECT_EQ(resolved_for("grpo", {{"scale_rewards", "True"}}).scale_rewards, "group");
  EXPECT_EQ(resolved_for("grpo", {{"scale_rewards", "false"}}).scale_rewards, "none");
  EXPECT_EQ(resolved_for("grpo", {{"scale_rewards", "batch"}}).scale_rewards, "batch");
  EXPECT_EQ(resolved_for("grpo", {{"no_shuffle_dataset", "true"}}).train_sampling_strategy, "sequential");
  EXPECT_TRUE(refuses_job({{"shuffle_dataset", "true"}}, {"train_sampling_strategy"}));
  for (const auto& [name, value] : Flags{{"temperature", "0"},
                                         {"top_p", "0"},
                                         {"num_generations", "1"},
                                         {"use_vllm", "true"},
                                         {"delta", "2"},
                                         {"loss_type", "cispo"},
                                         {"importance_sampling_level", "sequence"},
                                         {"multi_objective_aggregation", "normalize_then_sum"},
                                         {"top_entropy_quantile", "0.2"},
                                         {"entropy_coef", "0.1"},
                                         {"min_p", "0.1"},
                                         {"repetition_penalty", "1.1"},
                                         {"system_prompt", "Think."},
                                         {"sync_ref_model", "true"},
                                         {"chat_template_kwargs", R"({"a": 1})"},
                                         {"vllm_structured_outputs_regex", "a+"},
                                         {"reward_funcs", "length"}})
    EXPECT_TRUE(refuses_job(job_for("grpo", {{name, value}}), {name, value}));
  for (const auto& [name, value] : Flags{{"ld_alpha", "0.5"},
                                         {"use_weighting", "true"},
                                         {"truncation_mode", "keep_end"},
                                         {"f_divergence_type", "js_divergence"}})
    EXPECT_TRUE(refuses_job(job_for("dpo", {{name, value}}), {name, "not supported"}));
}

TEST(Objectives, RewardFunctionsGetAnAbsoluteFolder) {
  const Flags job{{"reward_funcs", "mine.length,think_format_reward"}};
  EXPECT_EQ(resolved_for("grpo", job).reward_funcs_dir, std::filesystem::current_path());
  EXPECT_EQ(resolved_for("grpo", job | Flags{{"reward_funcs_dir", "lib"}}).reward_funcs_dir,
            std::filesystem::current_path() / "lib");
  EXPECT_EQ(resolved_for("grpo").reward_funcs_dir, "");
}

TEST(Objectives, TheBestModelIsChosenByAMetricThatTheyMeasure) {
  EXPECT_EQ(resolved_for("dpo", {{"metric_for_best_model", "eval_rewards/accuracies"}}).metric_for_best_model,
            "rewards/accuracies");
  EXPECT_EQ(resolved_for("grpo", {{"metric_for_best_model", "eval_reward"}}).metric_for_best_model, "reward");
  EXPECT_TRUE(refuses_job(job_for("dpo", {{"metric_for_best_model", "accuracy"}}), {"rewards/accuracies"}));
  EXPECT_TRUE(refuses_job({{"metric_for_best_model", "reward"}}, {"objective sft"}));
  for (const MetricField& metric : metric_fields)
    EXPECT_EQ(std::ranges::count(find_declaration("metric_for_best_model")->choices, metric.name()), 1);
}

TEST(Objectives, RmspropIsNotAdamWAndNeedsMasterWeights) {
  EXPECT_EQ(resolved_for("dpo", {{"optim", "rmsprop"}}).moments(), 1);
  EXPECT_TRUE(refuses_job({{"optim", "rmsprop"}, {"pure_bf16", "true"}}, {"rmsprop", "pure_bf16"}));
  EXPECT_TRUE(
      refuses_job({{"optim", "rmsprop"}, {"deepspeed", R"({"optimizer": {"type": "AdamW"}})"}}, {"rmsprop"}));
}

TEST(Objectives, ACommandSetsItsOwnAndRefusesAnother) {
  const Scratch scratch;
  const auto expanded = [&](const std::string& file, const Flags& flags = {}) {
    scratch.write("job.yaml", "model_name_or_path: model\n" + file);
    GivenSettings all = given(flags | Flags{{"config", scratch / "job.yaml"}});
    all.insert(objective_of_command("grpo"));
    return parse_settings(all);
  };
  EXPECT_EQ(expanded("beta: 0.04").goal(), Goal::grpo);
  EXPECT_EQ(expanded("objective: grpo").goal(), Goal::grpo);
  EXPECT_TRUE(refuses([&] { expanded("objective: dpo"); }, {"job.yaml:2", "`troupe grpo`"}));
  EXPECT_TRUE(refuses([&] { expanded("", {{"objective", "sft"}}); }, {"`troupe grpo`"}));
  // A flag overrides the file's other way to say the same.
  EXPECT_FALSE(expanded("steps_per_generation: 2", {{"generation_batch_size", "8"}}).steps_per_generation);
  EXPECT_EQ(
      expanded("shuffle_dataset: true", {{"train_sampling_strategy", "sequential"}}).train_sampling_strategy,
      "sequential");
}

// The fields that TRL 1.20's configs add to TrainingArguments, with their defaults.
constexpr std::string_view shared_trl_fields =
    "model_init_kwargs=null trust_remote_code=false pad_to_multiple_of=auto ";
constexpr std::string_view reference_trl_fields =
    "router_aux_loss_coef=null sync_ref_model=false ref_model_mixup_alpha=0.6 ref_model_sync_steps=512 ";
constexpr std::string_view offline_trl_fields =
    "disable_dropout=true dataset_num_proc=null max_length=1024 activation_offloading=false ";
const std::map<std::string, std::string> trl_fields{
    {"dpo", fmt::format("{}{}{}", reference_trl_fields, offline_trl_fields,
                        "truncation_mode=keep_start padding_free=false precompute_ref_log_probs=false "
                        "precompute_ref_batch_size=null loss_type=[sigmoid] loss_weights=null ld_alpha=null "
                        "f_divergence_type=reverse_kl f_alpha_divergence_coef=0.5 label_smoothing=0.0 "
                        "beta=0.1 use_weighting=false discopop_tau=0.05 pad_token=null")},
    {"kto",
     fmt::format(
         "{}{}{}", reference_trl_fields, offline_trl_fields,
         "train_sampling_strategy=sequential precompute_ref_log_probs=false precompute_ref_batch_size=null "
         "loss_type=kto beta=0.1 desirable_weight=1.0 undesirable_weight=1.0")},
    {"reward",
     fmt::format("{}{}", offline_trl_fields,
                 "chat_template_path=null eos_token=null center_rewards_coefficient=null pad_token=null")},
    {"grpo",
     fmt::format(
         "{}{}", reference_trl_fields,
         "remove_unused_columns=false disable_dropout=false cast_lm_head_to_fp32=false num_generations=8 "
         "num_generations_eval=null max_completion_length=512 ds3_gather_for_generation=true "
         "shuffle_dataset=true generation_batch_size=null steps_per_generation=null temperature=1.0 "
         "top_p=1.0 top_k=0 min_p=null generation_kwargs=null chat_template_kwargs=null "
         "repetition_penalty=1.0 cache_implementation=null use_vllm=false vllm_mode=colocate "
         "vllm_model_impl=vllm vllm_enable_sleep_mode=false vllm_structured_outputs_regex=null "
         "vllm_server_base_url=null vllm_server_host=0.0.0.0 vllm_server_port=8000 vllm_server_timeout=240.0 "
         "vllm_group_port=51216 vllm_gpu_memory_utilization=0.3 vllm_max_model_length=null "
         "vllm_tensor_parallel_size=1 beta=0.0 num_iterations=1 epsilon=0.2 delta=null epsilon_high=null "
         "sapo_temperature_neg=1.05 sapo_temperature_pos=1.0 vespo_k_pos=2.0 vespo_lambda_pos=3.0 "
         "vespo_k_neg=3.0 vespo_lambda_neg=2.0 importance_sampling_level=token reward_weights=null "
         "multi_objective_aggregation=sum_then_normalize scale_rewards=group loss_type=dapo "
         "mask_truncated_completions=false top_entropy_quantile=1.0 entropy_coef=0.0 "
         "use_adaptive_entropy=false entropy_coef_min=0.0 entropy_coef_max=1.0 entropy_coef_delta=0.005 "
         "entropy_target=0.2 max_tool_calling_iterations=null vllm_importance_sampling_correction=true "
         "vllm_importance_sampling_mode=sequence_mask vllm_importance_sampling_clip_max=3.0 "
         "vllm_importance_sampling_clip_min=null off_policy_mask_threshold=null use_bias_correction_kl=true "
         "log_completions=false log_multimodal=true num_completions_to_print=null log_unique_prompts=false "
         "log_completions_hub_repo=null use_transformers_continuous_batching=false "
         "transformers_continuous_batching_config=null use_transformers_paged=false "
         "vllm_importance_sampling_cap=null reward_model_name_or_path=null reward_funcs=null")}};

TEST(Objectives, TrlsDefaultsWrittenOutAreTroupes) {
  const Scratch scratch;
  for (const auto& [objective, own] : trl_fields) {
    std::string file;
    const std::string fields = std::string(shared_trl_fields) + own;
    for (const std::string_view field : words_of(fields))
      file += fmt::format("{}: {}\n", field.substr(0, field.find('=')), field.substr(field.find('=') + 1));
    scratch.write("job.yaml", file);
    const Resolved written(job_for(objective, {{"config", scratch / "job.yaml"}}));
    const Settings plain = resolved_for(objective);
    for (const Declaration& setting : declarations()) {
      if (setting.name == "max_length") continue;
      EXPECT_EQ(setting.text_in(written.settings), setting.text_in(plain))
          << objective << " " << setting.name;
    }
    // The service resolves a job's settings again when the job starts.
    EXPECT_EQ(resolve_settings(written.all, 1, 1).size(), written.all.size()) << objective;
  }
}

TEST(GenerationShape, FollowsItsSettingsAndPrintsTheArithmetic) {
  const Flags batch = job_for("grpo", {{"per_device_train_batch_size", "3"},
                                       {"gradient_accumulation_steps", "2"},
                                       {"num_processes", "4"},
                                       {"tensor_parallel_size", "2"},
                                       {"num_generations", "4"}});
  const auto shape = [&](const Flags& more) { return GenerationShape(Resolved(batch | more).settings); };
  EXPECT_EQ(shape({}).completions, 12);
  EXPECT_EQ(shape({}).prompts(), 3);
  EXPECT_EQ(shape({}).eval_group, 4);
  EXPECT_EQ(shape({{"steps_per_generation", "4"}}).completions, 24);
  EXPECT_EQ(shape({{"generation_batch_size", "36"}, {"num_iterations", "2"}}).steps(), 6);
  EXPECT_TRUE(refuses_job(
      batch | Flags{{"num_generations", "8"}},
      {"12 completions", "x 2 data-parallel ranks", "num_generations 8", "generation_batch_size 24"}));
  EXPECT_TRUE(refuses_job(batch | Flags{{"generation_batch_size", "16"}}, {"a step's 12"}));
  EXPECT_TRUE(refuses_job(batch | Flags{{"generation_batch_size", "12"}, {"steps_per_generation", "2"}},
                          {"keep one"}));
  // The accumulation that a DeepSpeed file implies counts.
  const Resolved derived(
      job_for("grpo", {{"per_device_train_batch_size", "2"}, {"deepspeed", R"({"train_batch_size": 16})"}}));
  EXPECT_EQ(GenerationShape(derived.settings).completions, 16);
}

RC_GTEST_PROP(GenerationShape, IsWholeGroupsAndStepsOrAdvisesASizeThatIs, ()) {
  Settings settings{.objective = "grpo"};
  settings.per_device_train_batch_size = *rc::gen::inRange(1, 7);
  settings.num_processes = *rc::gen::inRange(1, 4);
  settings.num_generations = *rc::gen::inRange(2, 9);
  const int64_t wanted = *rc::gen::inRange(2, 100);
  settings.generation_batch_size = wanted;
  const int64_t batch = settings.per_device_train_batch_size * settings.num_processes;
  try {
    const GenerationShape checked(settings);
  } catch (const InputError& error) {
    RC_ASSERT((wanted % batch != 0 || wanted % settings.num_generations != 0));
    const std::string message = error.what();
    settings.generation_batch_size = std::stoll(message.substr(message.rfind(' ')));
  }
  const GenerationShape shape(settings);
  RC_ASSERT(shape.prompts() * shape.group == *settings.generation_batch_size);
  RC_ASSERT(shape.steps() * batch == *settings.generation_batch_size);
}

}  // namespace
}  // namespace troupe::test
