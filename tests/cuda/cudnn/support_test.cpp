// cuDNN's own heuristics, support check and compiler judge our graphs, for GPUs that are only described to
// it. That shows that it accepts them, and nothing about their results.
#include <dlfcn.h>
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "kernels/cuda/cudnn/library.hpp"
#include "kernels/cuda/cudnn/scratch_map.hpp"
#include "kernels/gpu_options.hpp"
#include "tests/cuda/cudnn/calls.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

using namespace cuda::cudnn;

struct Gpu {
  const char* name;
  int architecture;
  int multiprocessors;
  int shared_kibibytes;  // The most that a block can ask for.
  int threads;           // On one multiprocessor, as are the blocks.
  int blocks;
};

constexpr Gpu a100{"A100", ampere, 108, 163, 2048, 32};
constexpr Gpu rtx_3090{"RTX 3090", 86, 82, 99, 1536, 16};
constexpr Gpu rtx_4090{"RTX 4090", ada, 128, 99, 1536, 24};
constexpr Gpu h100{"H100", hopper, 132, 227, 2048, 32};
constexpr Gpu b200{"B200", 100, 148, 227, 2048, 32};
constexpr Gpu rtx_5090{"RTX 5090", 120, 170, 99, 1536, 24};
constexpr Gpu t4{"T4", 75, 40, 64, 1024, 16};

// cuDNN wants every key, and later versions add some. Clocks and memory sizes are only plausible.
std::string properties_of(const Gpu& gpu) {
  return nlohmann::json{{"deviceName", gpu.name},
                        {"deviceVer", 10 * gpu.architecture},
                        {"multiProcessorCount", gpu.multiprocessors},
                        {"maxSharedMemoryPerBlockOptin", gpu.shared_kibibytes << 10},
                        {"maxThreadsPerSM", gpu.threads},
                        {"maxCtasPerSM", gpu.blocks},
                        {"maxSharedMemoryPerBlock", 48 << 10},
                        {"reservedSharedMemoryPerBlock", 1 << 10},
                        {"oversizedSharedMemoryPerBlock", 0},
                        {"maxRegistersPerSM", 1 << 16},
                        {"regsPerBlock", 1 << 16},
                        {"warpSize", 32},
                        {"maxThreadsPerBlock", 1024},
                        {"maxBlockSize", {1024, 1024, 64}},
                        {"maxGridSize", {INT32_MAX, 65535, 65535}},
                        {"totalGlobalMem", int64_t{24} << 30},
                        {"l2CacheSize", 48 << 20},
                        {"memoryBusWidth", 384},
                        {"smClockRateKHz", 2'000'000},
                        {"memClockRateKHz", 2'500'000},
                        {"smCountOrigin", 0},
                        {"supportCoopLaunch", 1},
                        {"isTccDriver", 0},
                        {"pciDeviceId", 0},
                        {"cudaDeviceId", 0},
                        {"driverVer", CUDART_VERSION}}
      .dump();
}

// Empty if cuDNN accepts the graph.
std::string refusal_of(const GraphShape& shape, const Gpu& gpu) {
  try {
    check_support(shape, gpu.architecture, properties_of(gpu));
    return "";
  } catch (const Refusal& refusal) {
    return refusal.what();
  }
}

GraphShape backward_shape(const Heads& heads, const Extent& capacity, const Gpu& gpu,
                          const GpuChoices& choices = {AttentionPath::cudnn}) {
  const kernel::AttentionBackward call = backward_call(heads, capacity);
  return graph_shapes(call_of(call).layout(), capacity, gpu.architecture, choices.deterministic,
                      choices.cudnn_memory_limit(call.forward))[0];
}

// Every graph that preparing both passes could build.
void expect_accepted(const Heads& heads, const Extent& largest, const Gpu& gpu) {
  const kernel::AttentionBackward both = backward_call(heads, largest);
  const bool by_default = GpuChoices{}.wants_cudnn(gpu.architecture);
  const int64_t limit =
      GpuChoices{by_default ? AttentionPath::automatic : AttentionPath::cudnn}.cudnn_memory_limit(
          both.forward);
  for (const Call& call : {call_of(both.forward), call_of(both)}) {
    ASSERT_EQ(objection(call, gpu.architecture), std::nullopt);
    for (const Extent& capacity : capacities_up_to(largest)) {
      for (const GraphShape& shape : graph_shapes(call.layout(), capacity, gpu.architecture, false, limit)) {
        ASSERT_EQ(objection(shape), std::nullopt);
        EXPECT_EQ(refusal_of(shape, gpu), "")
            << fmt::format("{}: {} of {}/{} heads of {} in {}, {} documents of {} in {} tokens", gpu.name,
                           call.backward ? "backward" : "forward", heads.query, heads.key_value, heads.size,
                           name_of(heads.dtype), capacity.documents, capacity.longest, capacity.tokens);
      }
    }
  }
}

class CudnnSupport : public testing::Test {
 protected:
  void SetUp() override {
#ifdef TROUPE_HAS_CUDNN
    // cuDNN needs a driver to be present. The double has a driver's soname, so once loaded it is found.
    ASSERT_NE(dlopen(TROUPE_DRIVER_DOUBLE, RTLD_NOW), nullptr) << TROUPE_DRIVER_DOUBLE;
    ASSERT_NE(library_version(), "") << "cuDNN's headers were found, but its library does not load";
#else
    EXPECT_TRUE(mentions(refusal_of({}, h100), {"built without cuDNN"}));
    GTEST_SKIP() << "this build has no cuDNN";
#endif
  }
};

struct Model {
  const char* name;
  Heads heads;
};

// Qwen3 normalises queries and keys into matrices of their own.
constexpr std::array<Model, 7> models{{{"SmolLM2_135M", {9, 3, 64}},
                                       {"Qwen2_5_0_5B", {14, 2, 64}},
                                       {"Qwen2_5_1_5B", {12, 2, 128}},
                                       {"Qwen3_0_6B", {16, 8, 128, Merged::value_only}},
                                       {"Qwen3_8B", {32, 8, 128, Merged::value_only}},
                                       {"Llama3_1B", {32, 8, 64}},
                                       {"Llama3_8B", {32, 8, 128}}}};

class CudnnSupportOfModel : public CudnnSupport, public testing::WithParamInterface<size_t> {};

TEST_P(CudnnSupportOfModel, CoversEveryTensorParallelShare) {
  const Heads whole = models.at(GetParam()).heads;
  for (const Gpu& gpu : {h100, rtx_4090}) {
    for (int64_t groups = 1; groups <= whole.key_value; ++groups) {
      for (const DType dtype : {DType::bf16, DType::f16}) {
        const Heads share{groups * whole.query / whole.key_value, groups, whole.size, whole.merged, dtype};
        expect_accepted(share, {3000, 8, 500}, gpu);
      }
    }
  }
}

TEST_P(CudnnSupportOfModel, CoversSmallPackedAndLongBatches) {
  for (const Gpu& gpu : {h100, rtx_4090}) {
    for (const Extent& largest : {Extent{1, 1, 1}, Extent{8192, 16, 1500}, Extent{32768, 1, 32768}})
      expect_accepted(models.at(GetParam()).heads, largest, gpu);
  }
}

INSTANTIATE_TEST_SUITE_P(, CudnnSupportOfModel, testing::Range<size_t>(0, models.size()),
                         [](const auto& model) { return models.at(model.param).name; });

TEST_F(CudnnSupport, CoversEveryHeadSizeThatTheRulesLetThrough) {
  for (const Gpu& gpu : {h100, rtx_4090}) {
    for (int64_t size = 16; size <= (gpu.architecture == hopper ? 256 : 128); size += 16)
      expect_accepted({4, 2, size}, {1000, 3, 500}, gpu);
  }
}

TEST_F(CudnnSupport, CoversEachArchitectureWithAndWithoutMaskAndGroups) {
  for (const Gpu& gpu : {a100, rtx_3090, rtx_4090, h100, b200, rtx_5090}) {
    for (const bool causal : {true, false}) {
      expect_accepted({8, 8, 64, Merged::all, DType::f16, causal}, {1000, 3, 500}, gpu);
      expect_accepted({8, 1, 128, Merged::all, DType::bf16, causal}, {1000, 3, 500}, gpu);
    }
  }
}

TEST_F(CudnnSupport, RefusesWhatTheRulesAvoid) {
  constexpr Extent capacity{1024, 3, 512};
  const GraphShape on_ada = backward_shape({}, capacity, rtx_4090);
  EXPECT_NE(refusal_of(backward_shape({.size = 256}, capacity, rtx_4090), rtx_4090), "");

  GraphShape deterministic = on_ada;
  deterministic.deterministic = true;
  EXPECT_TRUE(mentions(refusal_of(deterministic, rtx_4090), {"Deterministic"}));

  GraphShape packed = on_ada;
  packed.padded_log_sum = false;
  EXPECT_TRUE(mentions(refusal_of(packed, rtx_4090), {"ragged"}));

  // These pass the frontend's validation, so they show that cuDNN itself is asked.
  GraphShape merged = on_ada;
  merged.layout = call_of(backward_call({}, capacity)).layout();
  EXPECT_TRUE(mentions(refusal_of(merged, rtx_5090), {"no engine"}));
  EXPECT_TRUE(mentions(refusal_of(on_ada, t4), {"no engine"}));
}

TEST_F(CudnnSupport, RefusesToPlanWithoutAGpu) { EXPECT_THROW(make_planner(0, hopper, nullptr), Refusal); }

TEST_F(CudnnSupport, KeepsWorkspacesLinearInTheTokens) {
  constexpr GpuChoices in_fixed_order{.deterministic = true};
  EXPECT_EQ(refusal_of(backward_shape({}, {4096, 8, 1024}, h100, in_fixed_order), h100), "");
  EXPECT_TRUE(mentions(refusal_of(backward_shape({}, {8192, 1, 8192}, h100, in_fixed_order), h100),
                       {"MiB of workspace"}));
  constexpr Extent uneven{8192, 200, 4096};
  EXPECT_EQ(refusal_of(backward_shape({}, uneven, h100, {}), h100), "");
  EXPECT_TRUE(mentions(refusal_of(backward_shape({}, uneven, rtx_4090), rtx_4090), {"MiB of workspace"}));
}

struct Job {
  const char* name;
  Gpu gpu;
  Heads heads;
  Extent batch;
  GpuChoices choices;
  int64_t window = 0;
};

// Eight packs of 1,024 tokens hold some 41 examples of 200, and one of those may fill its pack.
constexpr Extent packed{8192, 41, 1024};
constexpr std::array<Job, 7> jobs{
    {{"Qwen2_5_0_5B_H100", h100, {14, 2, 64}, packed},
     {"Qwen2_5_7B_H100", h100, {28, 4, 128}, packed},
     {"Qwen2_5_1_5B_H100_FixedOrder", h100, {12, 2, 128}, {8192, 8, 1024}, {.deterministic = true}},
     {"Mistral_H100_Window", h100, {32, 8, 128}, {16384, 96, 8192}, {}, 4096},
     {"Llama2_7B_B200", b200, {32, 32, 128}, packed},
     {"Qwen2_5_0_5B_A100", a100, {14, 2, 64}, packed, {AttentionPath::cudnn}},
     {"Qwen2_5_1_5B_RTX4090_Window", rtx_4090, {12, 2, 128}, packed, {AttentionPath::cudnn}, 512}}};

class CudnnCompilation : public CudnnSupport, public testing::WithParamInterface<size_t> {};

TEST_P(CudnnCompilation, GivesBothPassesWithinThePlannedMemory) {
  const Job& job = jobs.at(GetParam());
  kernel::AttentionBackward both = backward_call(job.heads, job.batch);
  both.forward.pattern.window = job.window;
  const int64_t limit = job.choices.cudnn_memory_limit(both.forward);
  for (const Call& call : {call_of(both.forward), call_of(both)}) {
    ASSERT_EQ(objection(call, job.gpu.architecture), std::nullopt);
    const GraphShape shape =
        graph_shapes(call.layout(), job.batch, job.gpu.architecture, job.choices.deterministic, limit)[0];
    const ScratchMap map(call.layout(), shape,
                         check_compilation(shape, job.gpu.architecture, properties_of(job.gpu)));
    RecordProperty(call.backward ? "backward MiB" : "forward MiB",
                   fmt::format("{} of {}", map.bytes >> 20, limit >> 20));
    EXPECT_LE(map.bytes, limit);
  }
}

INSTANTIATE_TEST_SUITE_P(, CudnnCompilation, testing::Range<size_t>(0, jobs.size()),
                         [](const auto& job) { return jobs.at(job.param).name; });

}  // namespace
}  // namespace troupe::test
