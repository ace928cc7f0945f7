// What a job gets on a GPU without asking: its precision, its kernels, and the use of spare memory.
#include "io/checkpoint/manifest.hpp"
#include "tests/cuda/jobs/cuda_job.hpp"

namespace troupe::test {
namespace {

using GpuDefaults = CudaJob;

Flags on_sm(int capability) { return {{"TROUPE_STANDIN_CAPABILITY", std::to_string(capability)}}; }

TEST_F(GpuDefaults, AreBf16OnTensorCoresFromSm80On) {
  for (const int capability : {80, 89}) {
    EXPECT_TRUE(matches_cpu_in_bf16(wide_job(), on_sm(capability) | Flags{{"TROUPE_STANDIN_CUDNN", "1"}}));
    EXPECT_EQ(result().at("dtype"), "bfloat16");
    EXPECT_EQ(result().at("slow_calls"), 0);
    EXPECT_TRUE(mentions(ended_.messages, {"own kernels on tensor cores"}));
    EXPECT_FALSE(mentions(ended_.messages, {"warning"}));
    EXPECT_FALSE(mentions(ended_.messages, {"TRL: bf16"}));
  }
  EXPECT_TRUE(matches_cpu(wide_job({{"bf16", "false"}})));
  EXPECT_EQ(result().at("dtype"), "float32");
}

TEST_F(GpuDefaults, TakeCudnnOnHopperUnlessTheJobSaysOtherwise) {
  const Flags with_cudnn{{"TROUPE_STANDIN_CUDNN", "1"}};
  const Json mistral{{"model_type", "mistral"}, {"sliding_window", 19}};
  EXPECT_TRUE(matches_cpu_in_bf16(wide_job({}, mistral), with_cudnn));
  EXPECT_TRUE(mentions(ended_.messages, {"attention uses cuDNN", "attention backward uses cuDNN"}));
  EXPECT_TRUE(matches_cpu_in_bf16(wide_job({{"gpu_attention", "own"}}, mistral), with_cudnn));
  EXPECT_FALSE(mentions(ended_.messages, {"cuDNN"}));
  EXPECT_TRUE(matches_cpu_in_bf16(wide_job({{"gpu_attention", "cudnn"}}), with_cudnn | on_sm(89)));
  EXPECT_TRUE(mentions(ended_.messages, {"attention backward uses cuDNN"}));

  const Ended refused = run(wide_job({{"gpu_attention", "cudnn"}}, {{"attention_dropout", 0.1}}), with_cudnn);
  EXPECT_EQ(refused.status, 2);
  EXPECT_TRUE(mentions(refused.messages, {"gpu_attention is cudnn", "dropout"}));
}

TEST_F(GpuDefaults, AdviseFp16OnSm75) {
  EXPECT_TRUE(matches_cpu(wide_job(), on_sm(75)));
  EXPECT_EQ(result().at("dtype"), "float32");
  EXPECT_TRUE(mentions(ended_.messages, {"warning", "SM75", "--fp16"}));
  const Flags in_fp16{{"fp16", "true"}, {"initial_scale_power", "8"}};
  EXPECT_TRUE(matches_cpu(wide_job(in_fp16), on_sm(75), 16 * 0x1p-11, 16 * 0x1p-11));
  EXPECT_EQ(result().at("slow_calls"), 0);
  EXPECT_FALSE(mentions(ended_.messages, {"warning"}));
}

// Three divides neither the vocabulary nor the MLP's features.
TEST_F(GpuDefaults, KeepRowsAlignedOnAnyTensorSize) {
  EXPECT_TRUE(matches_cpu_in_bf16(
      wide_job({{"num_processes", "3"}, {"tensor_parallel_size", "3"}}, {{"intermediate_size", 400}})));
  EXPECT_EQ(result().at("slow_calls"), 0);
}

TEST_F(GpuDefaults, SayWhenACallIsSlow) {
  EXPECT_TRUE(matches_cpu_in_bf16(wide_job({}, {{"intermediate_size", 203}})));
  EXPECT_EQ(result().at("slow_calls"), 6);
  EXPECT_TRUE(mentions(ended_.messages, {"warning", "16 bytes", "three times"}));
}

TEST_F(GpuDefaults, ResumeInTheCheckpointsPrecisionIfThatWasFp32) {
  const auto dtype_after = [&](const Flags& first, const Flags& second) {
    const Flags flags = wide_job({{"save_strategy", "steps"}});
    EXPECT_EQ(run(flags | first).status, 0);
    ended_ = run(flags | Flags{{"max_steps", "2"}, {"resume_from_checkpoint", "latest"}} | second);
    EXPECT_TRUE(mentions(ended_.messages, {"Resuming"}));
    EXPECT_EQ(Manifest::read(out_ / "checkpoint-2").dtype, result().at("dtype").get<std::string>());
    return result().at("dtype");
  };
  EXPECT_EQ(dtype_after({{"bf16", "false"}}, {}), "float32");
  EXPECT_EQ(dtype_after({{"bf16", "false"}}, {{"bf16", "true"}}), "bfloat16");
  EXPECT_EQ(dtype_after({}, {}), "bfloat16");
}

TEST_F(GpuDefaults, ResumeACheckpointThatNamesNoPrecisionInFp32) {
  ended_ = run(fixture_job("qwen3") | Flags{{"num_processes", "1"},
                                            {"per_device_train_batch_size", "2"},
                                            {"max_steps", "6"},
                                            {"resume_from_checkpoint", fixture("checkpoints/format-1")},
                                            {"resume_with_changes", "true"}});
  ASSERT_EQ(ended_.status, 0) << ended_.messages;
  EXPECT_EQ(result().at("dtype"), "float32");
  EXPECT_TRUE(mentions(ended_.messages, {"goes on in float32"}));
}

TEST_F(GpuDefaults, RefuseAGpuThatCannotBeUsed) {
  const Flags flags = wide_job({{"output_dir", out_}});
  for (const Words& words :
       {command("train", flags), command("serve", {{"state_dir", scratch_ / "state"}})}) {
    const Ended ended = run_program(words, standin(on_sm(70)));
    EXPECT_EQ(ended.status, 2);
    EXPECT_TRUE(mentions(ended.messages, {"SM70", "--use_cpu"}));
  }
  const Ended hidden =
      run_program(command("train", flags), standin(on_sm(70) | Flags{{"CUDA_VISIBLE_DEVICES", ""}}));
  EXPECT_EQ(hidden.status, 0);
  EXPECT_TRUE(mentions(hidden.messages, {"Device: the CPU in float32", "fp32 (TRL: bf16)"}));
}

class GpuMemory : public CudaJob {
 protected:
  // Long rows, which no step has to run.
  Json plan(const Flags& more, const Flags& variables = {}) const {
    Flags flags = wide_job({{"max_length", "4096"}, {"per_device_train_batch_size", "64"}});
    flags.erase("dataset_name");
    Words words = command("plan", flags | more);
    words.emplace_back("--json");
    return Json::parse(run_program(words, standin(variables)).output);
  }

  static Flags with_free(int64_t bytes) {
    return {{"LD_LIBRARY_PATH", NVML_DOUBLE}, {"NVML_DOUBLE_FREE", std::to_string(bytes)}};
  }

  static int64_t total_of(const Json& plan) { return plan.at("memory").at("device"); }

  static Json value_in(const Json& plan, const char* setting) {
    return plan.at("settings").at(setting).at("value");
  }
};

TEST_F(GpuMemory, IsSpentOnSpeedOnlyWhereItIsFree) {
  const Json roomy = plan({});
  EXPECT_EQ(value_in(roomy, "keep_activations"), true);
  EXPECT_EQ(value_in(roomy, "head_chunk_size"), 4096);
  EXPECT_EQ(value_in(plan({{"full_determinism", "true"}}), "head_chunk_size"), Json());

  const int64_t needed = total_of(plan({{"keep_activations", "false"}, {"head_chunk_size", "1024"}}));
  EXPECT_LT(needed, total_of(roomy));
  const Json tight = plan({}, with_free(needed / 98 * 100 + 1000));
  EXPECT_EQ(tight.at("fits"), true);
  EXPECT_EQ(value_in(tight, "keep_activations"), Json());
  EXPECT_EQ(plan({}, with_free(needed)).at("fits"), false);
}

TEST_F(GpuMemory, CountsWorkspacesAndCommunicators) {
  const auto workspaces = [&](const Flags& more) {
    return plan(more).at("memory").at("workspaces").get<int64_t>();
  };
  const int64_t own = workspaces({{"gpu_attention", "own"}});
  EXPECT_EQ(workspaces({{"use_cpu", "true"}}), 0);
  EXPECT_GT(workspaces({}), own);
  EXPECT_EQ(workspaces({{"gpu_attention", "own"}, {"num_processes", "2"}}), own + (int64_t{2 * 512} << 20));

  const Ended ended = run(wide_job(), with_free(500 << 20));
  EXPECT_EQ(ended.status, 2);
  EXPECT_TRUE(mentions(ended.messages, {"cannot fit", "free memory"}));
}

TEST_F(GpuMemory, IsPlannedForAGpuThatThisHostLacks) {
  const Flags no_gpu{{"TROUPE_STANDIN_GPUS", "0"}};
  const Json imagined = plan({{"device_memory", "24GB"}}, no_gpu);
  EXPECT_EQ(value_in(imagined, "bf16"), true);
  EXPECT_EQ(imagined.at("memory"), plan({}).at("memory"));

  const Flags insisting{{"use_cpu", "false"}};
  EXPECT_EQ(plan(insisting, no_gpu).at("fits"), true);
  EXPECT_EQ(
      plan(insisting | Flags{{"per_device_train_batch_size", "4096"}, {"keep_activations", "true"}}, no_gpu)
          .at("fits"),
      false);
}

}  // namespace
}  // namespace troupe::test
