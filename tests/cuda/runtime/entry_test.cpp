// The module's entry table: what it says about a machine, and that both builds of the module load.
#include <dlfcn.h>

#include "comm/cuda_entry.hpp"
#include "core/error.hpp"
#include "tests/cuda/runtime/fixture.hpp"

namespace troupe::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::MatchesRegex;
using testing::ThrowsMessage;

using CudaModule = OnStandin;

// The survey and open() must tell the same.
void expect_problem(const standin::Options& options, const std::string& text) {
  standin::reset(options);
  EXPECT_THAT(troupe_cuda_entry()->survey().problem, HasSubstr(text));
  EXPECT_THAT([] { troupe_cuda_entry()->open({}); }, ThrowsMessage<InputError>(HasSubstr(text)));
}

TEST_F(CudaModule, TheSurveyListsTheGpus) {
  standin::reset({.gpus = 3, .capability = 75, .driver_version = CUDART_VERSION / 1000 * 1000 + 1020});
  const CudaSurvey survey = troupe_cuda_entry()->survey();
  EXPECT_EQ(survey.problem, "");
  EXPECT_EQ(survey.driver, std::to_string(CUDART_VERSION / 1000 + 1) + ".2");
  EXPECT_EQ(survey.nccl, "2.28.9");
  ASSERT_EQ(survey.gpus.size(), 3U);
  EXPECT_EQ(survey.gpus[1].capability, 75);
  EXPECT_EQ(survey.gpus[1].memory, standin::Options{}.memory);
  EXPECT_THAT(survey.gpus[1].peers, ElementsAre(0, 2));
}

TEST_F(CudaModule, EachProblemHasItsOwnText) {
  expect_problem({.gpus = 0}, "no NVIDIA driver was found");
  expect_problem({.driver_version = 11040}, "the NVIDIA driver supports CUDA up to 11.4");
  expect_problem({.gpus = -1}, "the NVIDIA driver shows no GPU");
  expect_problem({.capability = 70}, "is SM70, but troupe needs SM75");
  standin::reset();
  EXPECT_THAT([] { troupe_cuda_entry()->open({.gpu = 4}); },
              ThrowsMessage<InputError>(HasSubstr("there is no GPU 4, since the driver shows 4")));
}

TEST_F(CudaModule, ChainingIsNotedOnce) {
  struct NoPeers final : Rendezvous {
    void put(const std::string& /*key*/, const std::string& /*value*/) override {}
    std::string get(const std::string& /*key*/) override { return ""; }
  } rendezvous;
  set_variable("NCCL_LAUNCH_ORDER_IMPLICIT", nullptr);
  std::vector<std::string> notes;
  const auto backend = troupe_cuda_entry()->open(
      {.kernels = {.note = [&](const std::string& note) { notes.push_back(note); }}});
  for (const char* name : {"first", "second"})
    backend->connect({name, {0}}, rendezvous, {std::chrono::minutes(1), std::chrono::minutes(1)});
  EXPECT_THAT(notes, ElementsAre(AllOf(HasSubstr("one at a time"), HasSubstr("NCCL_LAUNCH_ORDER_IMPLICIT"))));
}

const CudaEntry& load(const char* path) {
  void* module = ::dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) throw RunError("{}", ::dlerror());  // NOLINT(concurrency-mt-unsafe)
  const CudaEntry& entry =
      *reinterpret_cast<decltype(&troupe_cuda_entry)>(::dlsym(module, "troupe_cuda_entry"))();
  EXPECT_STREQ(entry.version, troupe_cuda_entry()->version);
  return entry;
}

TEST_F(CudaModule, TheRealModuleLoadsAndNoticesAMissingDriver) {
  const CudaEntry& entry = load(REAL_MODULE);
  const CudaSurvey survey = entry.survey();
  EXPECT_THAT(survey.runtime, MatchesRegex("[0-9]+\\.[0-9]"));
  EXPECT_THAT(survey.cublas, MatchesRegex("1[0-9]\\.[0-9]+\\.[0-9]+"));
  EXPECT_THAT(survey.nccl, MatchesRegex("2\\.[0-9]+\\.[0-9]+"));
  if (::dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) GTEST_SKIP() << "this machine has a driver";
  EXPECT_THAT(survey.problem, HasSubstr("no NVIDIA driver was found"));
  EXPECT_EQ(survey.driver, "");
  EXPECT_THROW(entry.open({}), InputError);
}

TEST_F(CudaModule, TheStandinModuleLoadsAndRunsWork) {
  const auto backend = load(STANDIN_MODULE).open({});
  Device& device = backend->device();
  const Buffer memory = device.allocate(Memory::device, DType::f32, 2, "a test");
  const auto stream = device.make_stream("test");
  upload(device, *stream, {3, 4}, memory.view());
  EXPECT_THAT(download(device, *stream, memory.view()), ElementsAre(3, 4));
}

}  // namespace
}  // namespace troupe::test
