#include <rapidcheck.h>

#include <cmath>

#include "config/mesh.hpp"
#include "config/rate_schedule.hpp"
#include "core/error.hpp"
#include "tests/config/resolved.hpp"

namespace troupe::test {
namespace {

Flags with(const std::string& entries, const Flags& flags = {}) {
  return flags | Flags{{"deepspeed", "{" + entries + "}"}};
}

int64_t global_batch(const Settings& settings) {
  return settings.per_device_train_batch_size * settings.gradient_accumulation_steps *
         Mesh(settings).data_size();
}

TEST(DeepSpeed, AutoTakesEachSettingAsItIs) {
  const Resolved job(with(R"(
    "fp16": {"enabled": "auto", "loss_scale": 0}, "bf16": {"enabled": "auto"}, "amp": {"enabled": "auto", "opt_level": "auto"},
    "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": "auto", "eps": "auto", "weight_decay": "auto"}},
    "scheduler": {"type": "WarmupDecayLR", "params": {"warmup_min_lr": "auto", "warmup_max_lr": "auto",
                                                      "warmup_num_steps": "auto", "total_num_steps": "auto"}},
    "zero_optimization": {"stage": 3, "reduce_bucket_size": "auto", "stage3_prefetch_bucket_size": "auto"},
    "gradient_accumulation_steps": "auto", "gradient_clipping": "auto", "train_batch_size": "auto",
    "train_micro_batch_size_per_gpu": "auto")",
                          {{"bf16", "true"},
                           {"adam_beta2", "0.95"},
                           {"gradient_accumulation_steps", "3"},
                           {"warmup_ratio", "0.1"}}),
                     4);
  EXPECT_TRUE(job.settings.bf16);
  EXPECT_EQ(job.settings.learning_rate, 5e-5);
  EXPECT_EQ(job.settings.adam_beta2, 0.95);
  EXPECT_EQ(job.settings.warmup_steps, 0);
  EXPECT_EQ(job.settings.zero_stage, 3);
  EXPECT_TRUE(job.settings.decay_all_weights);
  EXPECT_EQ(global_batch(job.settings), 8 * 3 * 4);
  EXPECT_TRUE(mentions(job.report(), {"amp", "loss_scale (without fp16)",
                                      "zero_optimization.{reduce_bucket_size, stage3_prefetch"}));
}

TEST(DeepSpeed, AContradictionNamesBothSides) {
  const Scratch scratch;
  const std::string file = scratch.write("ds.json",
                                         "{\n\"zero_optimization\": {\n\"stage\": "
                                         "2},\n\"gradient_clipping\": 1e0, \"fp16\": {\"enabled\": true}}");
  EXPECT_TRUE(refuses_job({{"deepspeed", file}, {"zero_stage", "3"}},
                          {"3 (from the test)", "2 (from ", "ds.json:3, as zero_optimization.stage"}));
  EXPECT_TRUE(refuses_job({{"deepspeed", file}, {"max_grad_norm", "0.5"}},
                          {"max_grad_norm", "ds.json:4", "gradient_clipping"}));
  EXPECT_TRUE(refuses_job({{"deepspeed", file}, {"bf16", "true"}}, {"bf16 (from the test)", "ds.json:4"}));
  EXPECT_NO_THROW(
      Resolved({{"deepspeed", file}, {"zero_stage", "2"}, {"max_grad_norm", "1.0"}, {"fp16", "True"}}));
  EXPECT_TRUE(refuses_job(
      {{"config", scratch.write("job.yaml", "seed: 1\ndeepspeed:\n  zero_optimization:\n    stage: 1\n")},
       {"zero_stage", "3"}},
      {"job.yaml:4, as zero_optimization.stage"}));
  EXPECT_TRUE(
      refuses_job({{"deepspeed", scratch / "absent.json"}}, {"deepspeed", "absent.json", "not a file"}));
}

TEST(DeepSpeed, OldNamesMeanTheSame) {
  EXPECT_EQ(Resolved(with("zero_optimization: true")).settings.zero_stage, 1);
  EXPECT_TRUE(Resolved(with("bfloat16: {enabled: true, loss_scale: 0}")).settings.bf16);
  EXPECT_TRUE(Resolved(with("torch_autocast: {enabled: true, dtype: bfloat16}, bf16: {enabled: false}"))
                  .settings.bf16);
  EXPECT_TRUE(
      Resolved(with("zero_optimization: {stage: 3, cpu_offload_params: true}")).settings.offloads_weights());
  EXPECT_TRUE(Resolved(with("zero_optimization: {stage: 2, cpu_offload: true}")).settings.offloads_state());
  EXPECT_TRUE(mentions(Resolved(with("zero_optimization: {offload_optimizer: {device: nvme}}")).report(),
                       {"nvme", "host memory"}));
  EXPECT_EQ(
      Resolved(with("tensorboard: {enabled: true, output_path: logs, job_name: a}")).settings.logging_dir,
      "logs/a");
}

TEST(DeepSpeed, NoKeyIsDroppedSilently) {
  EXPECT_TRUE(refuses_job(with("gradient_cliping: 0.5"), {"gradient_cliping", "write gradient_clipping"}));
  EXPECT_TRUE(
      mentions(Resolved(with("clipping: 0.5")).report(), {"clipping", "nearest is gradient_clipping"}));
  EXPECT_TRUE(
      refuses_job(with("zero_optimization: {stag: 2}"), {"zero_optimization.stag", "nearest is stage"}));
  EXPECT_TRUE(refuses_job(with("zero_optimization: {zero_quantized_weights: true}"),
                          {"zero_quantized_weights", "result"}));
  EXPECT_TRUE(refuses_job(with("compression_training: {a: {b: {enabled: true}}}"), {"compression_training"}));
  EXPECT_TRUE(mentions(Resolved(with("curriculum_learning: {enabled: false, x: 1}")).report(),
                       {"no effect", "curriculum_learning"}));
  EXPECT_TRUE(refuses_job(with("fp16: true"), {"fp16", "object"}));
  EXPECT_TRUE(refuses_job(with("gradient_accumulation_steps: 1.5"), {"1.5", "whole number"}));
  EXPECT_TRUE(refuses_job(with("optimizer: {type: Lamb}"), {"Lamb", "AdamW"}));
  EXPECT_TRUE(refuses_job(with("optimizer: {type: SGD, params: {momentum: 0.9}}"), {"momentum"}));
  EXPECT_TRUE(
      refuses_job(with("optimizer: {type: Adam, params: {max_grad_norm: 1}}"), {"gradient_clipping"}));
  EXPECT_TRUE(refuses_job(with("optimizer: {type: Adam, params: {adam_w_mode: false, weight_decay: 0.1}}"),
                          {"adam_w_mode", "0.1"}));
  EXPECT_TRUE(refuses_job(with("scheduler: {type: OneCycle}"), {"OneCycle", "WarmupLR"}));
}

TEST(DeepSpeed, ItsDefaultsYieldToAnyValue) {
  const Settings own = Resolved(with("optimizer: {type: adam, params: {betas: [0.8, 0.9], torch_adam: "
                                     "true}}, scheduler: {type: WarmupLR}"))
                           .settings;
  EXPECT_EQ(own.learning_rate, 1e-3);
  EXPECT_EQ(own.adam_beta1, 0.8);
  EXPECT_EQ(own.weight_decay, 0.01);
  EXPECT_EQ(own.warmup_steps, 1000);
  const Settings asked = Resolved(with("optimizer: {type: AdamW}, scheduler: {type: WarmupCosineLR}",
                                       {{"learning_rate", "1e-5"},
                                        {"optim", "adamw_torch_fused"},
                                        {"warmup_ratio", "0.1"},
                                        {"lr_scheduler_type", "cosine"}}))
                             .settings;
  EXPECT_EQ(asked.learning_rate, 1e-5);
  EXPECT_EQ(asked.warmup_steps, 0);
  EXPECT_EQ(asked.lr_scheduler_type, "WarmupCosineLR");
  EXPECT_TRUE(refuses_job(with("optimizer: {type: AdamW}", {{"optim", "sgd"}}), {"sgd", "optimizer.type"}));
  EXPECT_TRUE(refuses_job(
      with("scheduler: {type: WarmupLR, params: {warmup_num_steps: 5}}", {{"warmup_ratio", "0.1"}}),
      {"warmup_ratio", "warmup_num_steps"}));
  EXPECT_TRUE(refuses_job(
      with("scheduler: {type: WarmupDecayLR, params: {total_num_steps: 5}}", {{"max_steps", "9"}}),
      {"max_steps 9", "total_num_steps"}));
}

// The rates of the first updates of a run of 8 steps, with a peak of 1.
void expect_rates(const std::string& scheduler, const std::vector<double>& expected) {
  const Settings settings =
      Resolved(with("scheduler: {" + scheduler + "}", {{"learning_rate", "1"}})).settings;
  const RateSchedule rate = make_rate_schedule(settings, static_cast<int64_t>(settings.warmup_steps), 8);
  for (size_t update = 0; update < expected.size(); ++update)
    EXPECT_NEAR(rate(static_cast<int64_t>(update)), expected[update], 1e-15) << scheduler << ", " << update;
}

TEST(DeepSpeed, SchedulesTakeTwoUpdatesAtTheLowestRate) {
  expect_rates("type: WarmupLR, params: {warmup_num_steps: 4}", {0, 0, 0.5, std::log2(3) / 2, 1, 1, 1});
  expect_rates("type: WarmupLR, params: {warmup_num_steps: auto, warmup_type: linear}", {0, 0, 0.5, 1, 1});
  expect_rates("type: WarmupDecayLR, params: {warmup_num_steps: 4, warmup_type: linear, warmup_min_lr: 0.2}",
               {0.2, 0.2, 0.4, 0.6, 0.8, 1, 0.8, 0.6, 0.4, 0.2, 0.2});
  expect_rates(
      "type: WarmupCosineLR, params: {warmup_num_steps: 2, total_num_steps: 5, warmup_min_ratio: 0.1, "
      "cos_min_ratio: 0.2}",
      {0, 0.1, 1, 0.8, 0.4, 0.2, 0.2});
}

TEST(BatchSizes, AnyTwoGiveTheThirdOnAnyMesh) {
  EXPECT_TRUE(rc::check([] {
    const auto up_to = [](int64_t most) {
      return *rc::gen::resize(100, rc::gen::inRange<int64_t>(1, most + 1));
    };
    const int64_t micro = up_to(6);
    const int64_t accumulation = up_to(6);
    const int64_t data = up_to(4);
    const int64_t tensor = up_to(3);
    const int64_t sequence = up_to(3);
    const int64_t left_out = up_to(4);
    const auto entry = [&](int64_t place, const char* key, int64_t value) {
      return place != left_out ? fmt::format("{}: {},", key, value)
             : up_to(2) == 1   ? ""
                               : fmt::format("{}: auto,", key);
    };
    const std::string entries =
        entry(1, "train_batch_size", micro * accumulation * data * tensor) +
        entry(2, "train_micro_batch_size_per_gpu", micro) +
        entry(3, "gradient_accumulation_steps", accumulation) +
        fmt::format("tensor_parallel: {{autotp_size: {}}}, sequence_parallel_size: {}", tensor, sequence);
    // The ranks are the machines' GPUs.
    const Settings settings = Resolved(with(entries), tensor * sequence, data).settings;
    RC_ASSERT(settings.per_device_train_batch_size == micro);
    RC_ASSERT(settings.gradient_accumulation_steps == accumulation);
    RC_ASSERT(global_batch(settings) == micro * accumulation * data);
  }));
}

TEST(BatchSizes, AreKeptExactlyOrRefused) {
  EXPECT_TRUE(rc::check([] {
    const auto up_to = [](int64_t most) {
      return *rc::gen::resize(100, rc::gen::inRange<int64_t>(1, most + 1));
    };
    const int64_t total = up_to(24);
    const int64_t ranks = up_to(4);
    const int64_t micro = up_to(4) - 1;  // 0 for none.
    const int64_t accumulation = up_to(4) - 1;
    Flags flags;
    if (micro > 0) flags["per_device_train_batch_size"] = std::to_string(micro);
    if (accumulation > 0) flags["gradient_accumulation_steps"] = std::to_string(accumulation);
    flags = with(fmt::format("train_batch_size: {}", total), flags);
    const int64_t unit = std::max<int64_t>(micro, 1) * std::max<int64_t>(accumulation, 1) * ranks;
    if (micro * accumulation > 0 ? total == unit : total % unit == 0) {
      RC_ASSERT(global_batch(Resolved(flags, ranks).settings) == total);
    } else {
      RC_ASSERT_THROWS_AS(Resolved(flags, ranks), InputError);
    }
  }));
}

TEST(BatchSizes, EitherTotalIsTakenUnderTensorParallelism) {
  const auto job = [](int total) {
    return with(
        fmt::format(
            "train_batch_size: {}, train_micro_batch_size_per_gpu: 1, gradient_accumulation_steps: 2, "
            "tensor_parallel: {{autotp_size: 2}}",
            total),
        {{"num_processes", "8"}});
  };
  EXPECT_EQ(global_batch(Resolved(job(8)).settings), 8);
  EXPECT_TRUE(mentions(Resolved(job(16)).report(), {"train_batch_size 16", "a step has 8 rows"}));
  EXPECT_TRUE(refuses_job(job(12), {"is 12", "must be 8", "tensor_parallel_size 2"}));
  // A layout that troupe's own flag chooses changes no result.
  EXPECT_EQ(global_batch(Resolved(with("train_batch_size: 16", {{"tensor_parallel_size", "2"}}), 4).settings),
            16);
}

TEST(BatchSizes, AConflictSaysWhatWouldWork) {
  EXPECT_TRUE(refuses_job(
      with("train_batch_size: 10, train_micro_batch_size_per_gpu: 1, gradient_accumulation_steps: 1",
           {{"num_processes", "5"}}),
      {"is 10", "must be 5", "num_processes 5 (from the test)", "train_micro_batch_size_per_gpu",
       "micro-batch of 1 and gradient_accumulation_steps 2"}));
  EXPECT_TRUE(refuses_job(with("train_batch_size: 0"), {"'0'", "whole number"}));
  EXPECT_TRUE(refuses_job(with("data_parallel_size: 2, sequence_parallel_size: 2", {{"num_processes", "8"}}),
                          {"use num_processes 4"}));
}

}  // namespace
}  // namespace troupe::test
