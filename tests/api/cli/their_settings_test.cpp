// The files and flags that people bring from DeepSpeed, accelerate and TRL, as the program takes them.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>

#include "config/setting_value.hpp"
#include "job/setup/hardware.hpp"
#include "tests/api/cli/examples.hpp"
#include "tests/harness/program.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

Words operator+(Words words, std::string_view line) {
  for (const std::string_view word : words_of(line)) words.emplace_back(word);
  return words;
}

struct Planned {
  explicit Planned(Words words) : ended(run_program(std::move(words) + "--json")) {
    EXPECT_EQ(ended.status, 0) << ended.messages;
    plan = Json::parse(ended.output);
  }

  const Json& value(const char* name) const { return plan.at("settings").at(name).at("value"); }
  std::string origin(const char* name) const { return plan.at("settings").at(name).at("origin"); }

  Ended ended;
  Json plan;
};

class TheirSettings : public testing::Test {
 protected:
  Flags job(const std::string& deepspeed, const Flags& more = {}) const {
    return fixture_job("qwen2") |
           Flags{{"deepspeed", scratch_.write("ds.json", deepspeed)},
                 {"output_dir", out_},
                 {"logging_steps", "1"}} |
           more;
  }

  Scratch scratch_;
  const std::filesystem::path out_ = scratch_ / "out";
};

TEST_F(TheirSettings, TheChatExampleResolves) {
  const Words words =
      command("plan", {{"config_file", example("chat_tensor_parallel/sft.yaml")},
                       {"deepspeed", example("chat_tensor_parallel/ds_config.json")},
                       {"model_name_or_path", fixture("models/qwen2")},
                       {"dataset_name", fixture("models/rows.jsonl")}}) +
      "--attn_implementation flash_attention_2 --bf16 --eval_steps 400 --gradient_checkpointing "
      "--learning_rate 3.0e-6 --logging_dir logs --log_level info --logging_steps 2 --max_length 16384 "
      "--num_train_epochs 2 --output_dir out --run_name sft --per_device_train_batch_size 1 "
      "--per_device_eval_batch_size 1 --save_strategy steps --save_steps 1000000 --save_total_limit 20 "
      "--save_only_model --seed 42 --warmup_ratio 0.1";
  const Planned a(words);
  EXPECT_EQ(a.plan["mesh"], (Json{{"data", 4}, {"sequence", 1}, {"tensor", 2}, {"expert", 1}}));
  EXPECT_EQ(a.plan["global_batch_size"], 8);
  EXPECT_EQ(a.value("zero_stage"), 2);
  EXPECT_EQ(a.value("bf16"), true);
  EXPECT_EQ(a.value("use_cpu"), Json());
  EXPECT_EQ(a.origin("max_grad_norm"), "the default");
  EXPECT_TRUE(a.origin("num_processes").ends_with("sft.yaml:8"));
  EXPECT_TRUE(mentions(a.ended.messages,
                       {"attn_implementation", "eval_steps (without", "tpu_use_sudo", "gather_16bit"}));
  EXPECT_EQ(a.ended.messages.find("TRL"), std::string::npos);
  EXPECT_TRUE(mentions(run_program(words).output,
                       {"ds_config.json:7, as tensor_parallel.autotp_size", "adam_beta1=0.9"}));
}

TEST_F(TheirSettings, TheAlpacaExampleResolves) {
  const Planned b(command("plan", {{"config_file", example("alpaca_lora/accelerate.yaml")},
                                   {"deepspeed_config_file", example("alpaca_lora/ds_config.json")},
                                   {"model_name_or_path", fixture("models/llama")}}) +
                  "--num_processes 8 --zero3_init_flag true --per_device_train_batch_size 2");
  EXPECT_EQ(b.plan["global_batch_size"], 16);
  EXPECT_EQ(b.value("fp16"), true);
  EXPECT_GT(b.plan["memory"]["offloaded"], 0);
  EXPECT_TRUE(
      mentions(b.ended.messages, {"offload_param_device (below zero_stage 3)", "stage3_max_reuse_distance",
                                  "zero3_init_flag", "fp16.auto_cast", "steps_per_print"}));
}

TEST_F(TheirSettings, TheClassifierExampleResolves) {
  const Planned d(command("plan", fixture_job("llama")) +
                  "--per_device_train_batch_size 8 --num_train_epochs 1 --max_length 64 --logging_dir logs "
                  "--logging_steps 10 --evaluation_strategy no --output_dir out");
  EXPECT_EQ(d.value("eval_strategy"), "no");
  EXPECT_EQ(d.origin("eval_strategy"), "the command line, as evaluation_strategy");
  EXPECT_EQ(d.plan["no_effect"].size(), 1);
  EXPECT_TRUE(mentions(d.ended.messages, {"logging_dir (without report_to", "TRL: 2e-05"}));
}

TEST_F(TheirSettings, AJobFileMayFollowAListOrASwitch) {
  const std::string file =
      scratch_.write("job.yaml", "model_name_or_path: " + fixture("models/llama").string());
  const Planned list(Words{"plan"} + "--local_rank=0 --max_steps -1 --lora_target_modules a,b [c]" + file);
  EXPECT_EQ(list.value("lora_target_modules"), (Json{"a,b", "[c]"}));
  EXPECT_EQ(Planned(Words{"plan"} + "--no-tf32 --bf16" + file).value("bf16"), true);
  EXPECT_TRUE(
      mentions(run_program(Words{"train"} + "--multi_gpu sft.py --bf16").messages, {"sft.py is a script"}));
}

TEST_F(TheirSettings, NoDataFileIsDroppedOrTakenForAJobFile) {
  const std::string file =
      scratch_.write("job.json", Json{{"model_name_or_path", fixture("models/llama")}}.dump());
  Words rows;
  for (const char* name : {"a.json", "b,c.json", "d.json"})
    rows.push_back(scratch_.write(name, R"({"input_ids": [1, 2, 3]})"));
  const Planned all(Words{"plan", "--dataset_name", rows[0], rows[1], "--dataset_name", rows[2], file});
  EXPECT_EQ(all.value("dataset_name"), list_text(rows));
}

TEST_F(TheirSettings, UnknownFlagsAndKeysAreRefusedTogether) {
  const Ended ended = run_program(Words{"train"} + "--gamma 0.1 --lora_target a b --verbose" +
                                  scratch_.write("job.yaml", "max_lenght: 9").string());
  EXPECT_EQ(ended.status, 2);
  EXPECT_TRUE(
      mentions(ended.messages, {"gamma (from", "nearest is lora_target_modules", "verbose", "max_lenght"}));
  EXPECT_FALSE(mentions(ended.messages, {"adam_beta1"}));
}

TEST_F(TheirSettings, TrlsDefaultsAreNamedNeitherForAClassifierNorBeforeAnError) {
  for (const Flags& flags :
       {fixture_job("bert"), fixture_job("llama") | Flags{{"dataset_name", out_ / "no.jsonl"}}})
    EXPECT_FALSE(mentions(run_program(command("plan", flags)).messages, {"not TRL"}));
}

TEST_F(TheirSettings, ARecipeForHubDataTrainsOnLocalRows) {
  const std::string recipe = scratch_.write("recipe.yaml", R"(model_name_or_path: team/large
model_revision: mid-training
torch_dtype: bfloat16
dataset_mixture:
  datasets:
    - {id: team/chats, split: train_sft, columns: [messages], weight: 1.0}
  test_split_size: 1000
dataset_kwargs: {add_special_tokens: false}
ddp_timeout: 180000000
eval_strategy: epoch
max_seq_length: 2048
num_train_epochs: 1
)");
  const Ended ended =
      run_program(command("train", fixture_job("llama") | Flags{{"config", recipe}, {"output_dir", out_}}));
  ASSERT_EQ(ended.status, 0) << ended.messages;
  EXPECT_TRUE(mentions(ended.messages, {"eval_split 0.05", "6 training rows, 1 held out", "not TRL"}));
  EXPECT_EQ(logged(out_, "eval_loss").size(), 1);
}

TEST_F(TheirSettings, ClippingIsHonouredThoughTheFileHasNone) {
  const Flags flags = job("", {{"deepspeed", example("chat_tensor_parallel/ds_config.json")},
                               {"num_processes", "2"},
                               {"optim", "sgd"},
                               {"learning_rate", "1e6"},
                               {"max_grad_norm", "1e-9"},
                               {"max_steps", "1"}});
  const Ended ended = run_program(command("train", flags));
  ASSERT_EQ(ended.status, 0) << ended.messages;
  EXPECT_TRUE(mentions(ended.messages, {"max_grad_norm 1e-9 (from the command line) applies"}));
  const Tensors before = read_tensors(fixture("models/qwen2"));
  double squares = 0;
  for (const auto& [name, values] : read_tensors(out_)) {
    for (size_t i = 0; i < values.size(); ++i) squares += std::pow(values[i] - before.at(name)[i], 2);
  }
  EXPECT_NEAR(std::sqrt(squares), 1e6 * 1e-9, 1e-5);
}

TEST_F(TheirSettings, TwoSchedulesAreAConflictBeforeTraining) {
  const Ended ended =
      run_program(command("train", job(R"({"scheduler": {"type": "WarmupLR"}})",
                                       {{"lr_scheduler_type", "cosine"}, {"max_steps", "10"}})));
  EXPECT_EQ(ended.status, 2);
  EXPECT_TRUE(mentions(ended.messages, {"cosine (from the command line)", "WarmupLR", "ds.json:1"}));
  EXPECT_FALSE(std::filesystem::exists(out_));
}

TEST_F(TheirSettings, ASchedulerInheritsTheOptimizersRateEvenFromAPipe) {
  const Flags flags = job(R"({
    "optimizer": {"type": "AdamW", "params": {"lr": 5e-7,},},  # far below 1e-3
    "scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 2}},
  })",
                          {{"max_steps", "4"}});
  const std::string line =
      fmt::format(R"("$0" {} --deepspeed <(cat "$1"))", fmt::join(command("train", flags), " "));
  const Ended ended = run_in_shell(line, flags.at("deepspeed"));
  ASSERT_EQ(ended.status, 0) << ended.messages;
  std::vector<double> rates;
  for (const Json& entry : logged(out_, "loss")) rates.push_back(entry["learning_rate"]);
  EXPECT_EQ(rates, (std::vector<double>{0, 0, 5e-7, 5e-7}));
}

// The threads get their settings through JobSetup alone, as the ranks of a submitted job do.
TEST_F(TheirSettings, TuningOptionsNeverChangeResults) {
  const Flags run{{"num_processes", "2"}, {"max_steps", "3"}};
  const Trained plain = train(
      fixture_job("qwen2") | run |
      Flags{{"zero_stage", "2"}, {"per_device_train_batch_size", "1"}, {"gradient_accumulation_steps", "2"}});
  const Trained tuned =
      train(job(R"({"train_batch_size": 4, "gradient_accumulation_steps": 2, "prescale_gradients": true,
    "communication_data_type": "fp16", "zero_optimization": {"stage": 2, "overlap_comm": true,
    "contiguous_gradients": true, "reduce_bucket_size": 8, "allgather_bucket_size": 8}})",
                run),
            {.delay_seed = 1});
  EXPECT_EQ(tuned.losses(), plain.losses());
  EXPECT_TRUE(tuned.weights == plain.weights);
}

TEST_F(TheirSettings, VerifyTakesTheResolvedSettingsAndReportsOnce) {
  const Ended ended = run_program(command("verify", job(R"({"train_batch_size": 4, "steps_per_print": 5,
    "zero_optimization": {"stage": 3}, "scheduler": {"type": "WarmupDecayLR", "params": {"warmup_type": "linear"}}})",
                                                        {{"num_processes", "2"}, {"steps", "1"}})));
  EXPECT_EQ(ended.status, 0) << ended.messages;
  EXPECT_TRUE(
      mentions(ended.messages, {"ZeRO stage 3", "4 rows = 2 per device", "lr 5e-05", "steps_per_print"}));
  EXPECT_EQ(ended.messages.find("no effect"), ended.messages.rfind("no effect"));
}

TEST_F(TheirSettings, AProposalSaysWhatTheFileHasFixed) {
  Flags flags = job(R"({"train_micro_batch_size_per_gpu": 8})");
  const int64_t bytes = Planned(command("plan", flags)).plan["memory"]["device"];
  flags["device_memory"] = fmt::format("{}KB", bytes * 3 / 4000);
  EXPECT_TRUE(mentions(run_program(command("plan", flags)).output,
                       {"per_device_train_batch_size is fixed in", "ds.json:1"}));
}

TEST(GpuIds, ChooseAmongTheGpusAndKeepTheirNumbers) {
  std::vector<Gpu> gpus{{.id = "a"}, {.id = "b"}, {.id = "c"}, {.id = "d"}};
  EXPECT_TRUE(refuses([&] { keep_named_gpus(gpus, {"1,4", "the test"}, {}); }, {"1,4", "0 to 3"}));
  Environment narrowed;
  narrowed.set("CUDA_VISIBLE_DEVICES", "2,3");
  EXPECT_TRUE(refuses(
      [&] {
        keep_named_gpus(gpus, {"0,1", "the test"}, narrowed);
      },
      {"CUDA_VISIBLE_DEVICES"}));
  keep_named_gpus(gpus, {"2,3", "the test"}, narrowed);
  keep_named_gpus(gpus, {"1,3", "the test"}, {});
  for (size_t index = 0; index < gpus.size(); ++index) EXPECT_EQ(gpus[index].id.empty(), index % 2 == 0);
}

}  // namespace
}  // namespace troupe::test
