// Whole jobs in every layout, and their links.

#include "tests/cuda/jobs/cuda_job.hpp"

namespace troupe::test {
namespace {

class Seeded : public CudaJob, public testing::WithParamInterface<int> {};

// Each seed gives the streams other priorities. Most go to ZeRO-3, which has the most fences.
TEST_P(Seeded, FourRanksMatchTheCpu) {
  const int seed = GetParam();
  const char* model = std::array{"llama", "llama_bias", "qwen2", "qwen3"}[seed % 4];
  const int stage = seed < 11 ? 3 : seed % 3;
  EXPECT_TRUE(matches_cpu(job(model, {{"zero_stage", std::to_string(stage)}, {"max_steps", "2"}}),
                          {{"TROUPE_STANDIN_SEED", std::to_string(seed)}}));
}

INSTANTIATE_TEST_SUITE_P(, Seeded, testing::Range(0, 20));

class WithDropout : public CudaJob, public testing::WithParamInterface<std::string> {};

// Both back ends must draw the same masks. Each family ignores the others' keys.
TEST_P(WithDropout, AFamilyAndItsAdapterMatchTheCpu) {
  const std::string& model = GetParam();
  const Json rates{{"attention_dropout", 0.2},   {"attn_pdrop", 0.2},
                   {"resid_pdrop", 0.2},         {"dropout", 0.2},
                   {"hidden_dropout_prob", 0.2}, {"attention_probs_dropout_prob", 0.2}};
  const Flags flags = job(model, {{"model_name_or_path", copy_model(model, scratch_ / "model", rates)},
                                  {"max_steps", "2"},
                                  {"eval_split", "0.2"}});
  if (model != "llama") {
    EXPECT_TRUE(matches_cpu(flags));
  }
  if (model == "mistral") return;
  EXPECT_TRUE(matches_cpu(flags | Flags{{"adapter_name_or_path", fixture("models") / model / "adapter"},
                                        {"lora_dropout", "0.2"}}));
}

INSTANTIATE_TEST_SUITE_P(, WithDropout, testing::Values("llama", "mistral", "gpt2", "bert"),
                         [](const auto& test) { return test.param; });

class LongContext : public CudaJob, public testing::WithParamInterface<int> {};

// Three sequence ranks share key/value heads, and get unequal numbers of heads and tokens.
TEST_P(LongContext, SequenceRanksRecomputationAndOffloadMatchTheCpu) {
  const int seed = GetParam();
  const bool uneven = seed % 2 == 0;
  const Flags layout{{"num_processes", uneven ? "3" : "4"},
                     {"sequence_parallel_size", uneven ? "3" : "2"},
                     {"tensor_parallel_size", uneven || seed % 4 == 1 ? "1" : "2"},
                     {"zero_stage", std::to_string(std::min(seed / 2, 3))},
                     {"gradient_checkpointing", seed % 3 == 0 ? "true" : "false"},
                     {"offload_optimizer_device", seed < 14 ? "cpu" : "none"},
                     {"offload_param_device", seed >= 9 && seed < 14 ? "cpu" : "none"},
                     {"eval_split", "0.2"}};
  EXPECT_TRUE(
      matches_cpu(job(uneven ? "qwen2" : "qwen3", layout), {{"TROUPE_STANDIN_SEED", std::to_string(seed)}}));
}

INSTANTIATE_TEST_SUITE_P(, LongContext, testing::Range(0, 16));

TEST_F(CudaJob, SequenceRanksMayHaveNoTokenOnEitherTransport) {
  const Flags flags =
      job("qwen3", {{"tensor_parallel_size", "1"},
                    {"sequence_parallel_size", "4"},
                    {"max_steps", "1"},
                    {"dataset_name",
                     scratch_.write("rows.jsonl", "{\"input_ids\": [5, 6]}\n{\"input_ids\": [7, 8, 9]}")}});
  EXPECT_TRUE(matches_cpu(flags));
  EXPECT_TRUE(matches_cpu(flags | Flags{{"gpu_transport", "host"}}));
}

TEST_F(CudaJob, VerifyAcceptsAnOffloadedJobInHalfPrecision) {
  const Flags flags = job("qwen2", {{"use_cpu", "false"},
                                    {"bf16", "true"},
                                    {"sequence_parallel_size", "2"},
                                    {"offload_param_device", "cpu"},
                                    {"steps", "2"}});
  const Ended ended = run_program(command("verify", flags), standin());
  EXPECT_EQ(ended.status, 0) << ended.messages;
  EXPECT_TRUE(mentions(ended.messages, {"Device: 4 x ", "Device: 1 x "}));
}

TEST_F(CudaJob, LaunchedProcessesTakeAGpuEachAndLeaveABrokenLinkTogether) {
  const Flags flags = job("llama", {{"num_processes", "2"}, {"max_steps", "1"}});
  const auto variables = [](const char* rank) {
    return Flags{{"RANK", rank},
                 {"WORLD_SIZE", "2"},
                 {"LOCAL_WORLD_SIZE", "2"},
                 {"TROUPE_STANDIN_BROKEN_LINK", "0-1:zeros:p2p"}};
  };
  Running second(command("train", flags | Flags{{"use_cpu", "false"}, {"output_dir", out_}}),
                 standin(variables("1")));
  EXPECT_TRUE(matches_cpu(flags, variables("0")));
  EXPECT_TRUE(mentions(ended_.messages, {"without peer-to-peer"}));
  EXPECT_EQ(second.wait().status, 0);
}

class Checkpointed : public CudaJob, public testing::WithParamInterface<int> {};

// The save runs beside the next step, so a missing wait would show in what the CPU then resumes from.
TEST_P(Checkpointed, EachBackEndResumesFromTheOthersCheckpoint) {
  const int seed = GetParam();
  const Flags flags = job("qwen3", {{"optim", "adamw_torch"},
                                    {"adam_epsilon", "1e-2"},
                                    {"learning_rate", "0.02"},
                                    {"save_strategy", "steps"},
                                    {"save_steps", "1"},
                                    {"zero_stage", std::to_string(seed % 4)},
                                    {"offload_optimizer_device", seed >= 4 ? "cpu" : "none"}});
  const Flags seeded{{"TROUPE_STANDIN_SEED", std::to_string(seed)}};
  ASSERT_EQ(run(flags, seeded).status, 0);
  const Flags on_cpu{{"output_dir", scratch_ / "cpu"}, {"resume_from_checkpoint", out_ / "checkpoint-1"}};
  ASSERT_EQ(run_program(command("train", flags | on_cpu)).status, 0);
  EXPECT_TRUE(matches_cpu(flags | Flags{{"resume_from_checkpoint", scratch_ / "cpu/checkpoint-2"}}, seeded));
}

INSTANTIATE_TEST_SUITE_P(, Checkpointed, testing::Range(0, 6));

TEST_F(CudaJob, TakesEveryGpuByDefaultAndSaysWhatItUses) {
  Flags flags = job("qwen3", {{"max_steps", "1"}, {"trace", scratch_ / "trace.json"}});
  flags.erase("num_processes");
  const Ended ended = run(flags);
  ASSERT_EQ(ended.status, 0) << ended.messages;
  EXPECT_TRUE(mentions(ended.messages, {"Device: 4 x ", "2 data x 2 tensor", "general"}));
  EXPECT_TRUE(
      mentions(read_file(scratch_ / "trace.json"), {"tensor group", "data group", "matmul", "all-gather"}));
}

TEST_F(CudaJob, AdamWAndEvaluationMatchTheCpuOnOneGpu) {
  EXPECT_TRUE(matches_cpu(job("qwen2", {{"num_processes", "1"},
                                        {"tensor_parallel_size", "1"},
                                        {"optim", "adamw_torch"},
                                        {"adam_epsilon", "1e-2"},
                                        {"learning_rate", "0.02"},
                                        {"weight_decay", "0.1"},
                                        {"eval_split", "0.3"}})));
}

// The back ends round differently, so they agree as each does with fp32: to sixteen units of rounding.
TEST_F(CudaJob, HalfPrecisionMatchesTheCpu) {
  EXPECT_TRUE(
      matches_cpu(job("qwen3", {{"bf16", "true"}, {"max_steps", "1"}}), {}, 16 * 0x1p-8, 16 * 0x1p-8));
  const Flags overflowing{{"fp16", "true"},
                          {"initial_scale_power", "19"},
                          {"hysteresis", "1"},
                          {"max_steps", "5"},
                          {"learning_rate", "0.02"}};
  EXPECT_TRUE(matches_cpu(job("llama", overflowing), {}, 16 * 0x1p-11, 16 * 0x1p-11));
  EXPECT_TRUE(mentions(ended_.messages, {"step 1 overflowed"}));
}

// With equal shards, ZeRO needs no broadcast or reduce for each rank either.
TEST_F(CudaJob, AStepAllocatesNothingAndNeverWaitsForTheDevice) {
  const Flags layout{{"num_processes", "3"}, {"tensor_parallel_size", "1"}};
  std::map<std::string, int64_t> shorter = counts_of(job("llama", layout | Flags{{"max_steps", "2"}}));
  std::map<std::string, int64_t> longer = counts_of(job("llama", layout | Flags{{"max_steps", "4"}}));
  for (const char* work : {"kernel_launches", "collectives"})
    EXPECT_GT(longer.extract(work).mapped(), shorter.extract(work).mapped());
  EXPECT_GT(shorter.at("allocations"), 0);
  EXPECT_EQ(longer, shorter);
}

TEST_F(CudaJob, RanksThatShareAGpuGoThroughTheHost) {
  EXPECT_TRUE(matches_cpu(job("llama"), {{"TROUPE_STANDIN_GPUS", "1"}}));
  EXPECT_TRUE(mentions(ended_.messages, {"4 ranks share GPUs", "through host memory"}));
}

TEST_F(CudaJob, ABrokenPeerLinkIsNamedAndAvoided) {
  EXPECT_TRUE(
      matches_cpu(job("llama", {{"max_steps", "1"}}), {{"TROUPE_STANDIN_BROKEN_LINK", "1-3:zeros:p2p"}}));
  EXPECT_TRUE(mentions(ended_.messages, {"got wrong bytes from rank", "without peer-to-peer"}));
  const bool names_the_pair = mentions(ended_.messages, {"rank 1 got wrong bytes from rank 3"}) ||
                              mentions(ended_.messages, {"rank 3 got wrong bytes from rank 1"});
  EXPECT_TRUE(names_the_pair) << ended_.messages;
  EXPECT_FALSE(mentions(ended_.messages, {"through host memory"}));
}

TEST_F(CudaJob, ALinkThatAlwaysHangsLeavesHostStaging) {
  const Flags two_ranks{{"num_processes", "2"}, {"max_steps", "1"}, {"link_test_timeout", "4"}};
  EXPECT_TRUE(matches_cpu(job("llama", two_ranks),
                          {{"TROUPE_STANDIN_BROKEN_LINK", "0-1:hang"}, {"TROUPE_STANDIN_CAPABILITY", "80"}}));
  EXPECT_TRUE(
      mentions(ended_.messages, {"ranks 0, 1", "hung", "without peer-to-peer", "through host memory"}));
}

TEST_F(CudaJob, AnNcclThatFailsToStartLeadsToTheNextTransport) {
  const Flags flags = job("llama", {{"num_processes", "2"}, {"max_steps", "1"}, {"max_restarts", "0"}});
  EXPECT_TRUE(matches_cpu(flags, {{"TROUPE_STANDIN_FAULTS", "nvls_start_fails"}}));
  EXPECT_TRUE(mentions(ended_.messages, {"could not connect", "without NVLS"}));
  EXPECT_FALSE(mentions(ended_.messages, {"peer-to-peer"}));
  EXPECT_TRUE(matches_cpu(flags, {{"TROUPE_STANDIN_FAULTS", "nccl_start_fails"}}));
  EXPECT_TRUE(mentions(ended_.messages, {"without NVLS", "without peer-to-peer", "through host memory"}));
}

TEST_F(CudaJob, AnNcclThatHangsAtItsStartIsLeftWithinTheLinkTestsTime) {
  const Flags flags =
      job("llama",
          {{"num_processes", "2"}, {"max_steps", "1"}, {"link_test_timeout", "2"}, {"ddp_timeout", "1800"}});
  EXPECT_TRUE(matches_cpu(
      flags, {{"TROUPE_STANDIN_FAULTS", "nccl_start_hangs"}, {"TROUPE_STANDIN_CAPABILITY", "89"}}));
  EXPECT_TRUE(mentions(ended_.messages, {"within 2 s", "through host memory"}));
}

// The other rank waits in a collective meanwhile, and both go on sending pulses.
TEST_F(CudaJob, AKernelThatNeverEndsIsNamedWithItsRank) {
  const Ended ended =
      run(job("llama", {{"num_processes", "2"}, {"kernel_timeout", "3"}, {"max_restarts", "0"}}),
          {{"TROUPE_STANDIN_HANG", "1:8:gate backward"}});
  EXPECT_EQ(ended.status, 1);
  EXPECT_TRUE(
      mentions(ended.messages, {"in step 2, a kernel hung on rank 1: gate backward on the compute stream"}));
}

// After its first few thousand, a stream's kernels are watched in runs, until one has hung.
// Without snapshots, the next attempt reaches the same launch. The job then moves to a spare GPU.
TEST_F(CudaJob, ALateHangIsNamedExactlyInTheNextAttempt) {
  const Flags one_rank{{"num_processes", "1"},  {"tensor_parallel_size", "1"}, {"max_steps", "60"},
                       {"kernel_timeout", "2"}, {"snapshot_seconds", "0"},     {"max_restarts", "1"}};
  const Ended ended = run(job("llama", one_rank), {{"TROUPE_STANDIN_HANG", "0:180:gate backward"}});
  EXPECT_EQ(ended.status, 0);
  EXPECT_TRUE(
      mentions(ended.messages, {"hung on rank 0: one of (", "Restart 1", "hung on rank 0: gate backward on",
                                "GPU 0 (", "is left out: it has failed twice"}));
}

TEST_F(CudaJob, AChosenTransportIsNotLeft) {
  const Ended ended =
      run(job("llama", {{"gpu_transport", "nccl"}}), {{"TROUPE_STANDIN_BROKEN_LINK", "0-1:zeros"}});
  EXPECT_EQ(ended.status, 1);
  EXPECT_TRUE(mentions(ended.messages, {"the link test failed", "gpu_transport auto"}));
}

TEST_F(CudaJob, WithNoDriverARequestForAGpuIsRefused) {
  const Ended ended = run(job("llama"), {{"TROUPE_STANDIN_GPUS", "0"}});
  EXPECT_EQ(ended.status, 2);
  EXPECT_TRUE(mentions(ended.messages, {"no GPU can be used", "driver"}));
}

TEST_F(CudaJob, TheDoctorFindsABrokenLinkAndSaysWhatToDo) {
  const Ended ended = run_program(
      {"doctor"}, standin({{"TROUPE_STANDIN_GPUS", "2"}, {"TROUPE_STANDIN_BROKEN_LINK", "0-1:zeros:p2p"}}));
  EXPECT_EQ(ended.status, 0) << ended.messages;
  EXPECT_TRUE(mentions(
      ended.output, {"GPU 1", "without peer-to-peer", "wrong bytes", "--gpu_transport nccl_no_p2p",
                     "in float32, a small job", "in bfloat16, a small job", "own kernels on tensor cores"}));
}

}  // namespace
}  // namespace troupe::test
