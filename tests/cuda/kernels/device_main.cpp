// Runs the kernels' tests on GPU 0, through the module that TROUPE_CUDA_MODULE names.
#include <dlfcn.h>
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "comm/cuda_entry.hpp"
#include "core/error.hpp"
#include "tests/cuda/kernels/gpu.hpp"

namespace troupe::test {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): main() loads the module before there is any other thread.
const CudaEntry& load_module() {
  const char* path = std::getenv("TROUPE_CUDA_MODULE");
  if (path == nullptr) throw InputError("set TROUPE_CUDA_MODULE to the path of libtroupe_cuda.so");
  void* module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* symbol = module != nullptr ? dlsym(module, "troupe_cuda_entry") : nullptr;
  if (symbol == nullptr) throw InputError("cannot load the CUDA module: {}", dlerror());
  return *reinterpret_cast<decltype(&troupe_cuda_entry)>(symbol)();
}
// NOLINTEND(concurrency-mt-unsafe)

const CudaEntry& entry() {
  static const CudaEntry& loaded = load_module();
  return loaded;
}

}  // namespace

void with_gpu(const std::function<void(Device&, Kernels&)>& visit) {
  const auto backend = entry().open({.kernels = test_options()});
  visit(backend->device(), backend->kernels());
}

std::vector<int> gpu_capabilities() { return {entry().survey().gpus.at(0).capability}; }

void use_capability(int /*capability*/) {}

}  // namespace troupe::test

int main(int argc, char** argv) {
  try {
    const troupe::CudaSurvey survey = troupe::test::entry().survey();
    if (!survey.problem.empty()) throw troupe::RunError("{}", survey.problem);
    fmt::print("Testing on {}\n", survey.gpus.at(0).name);
  } catch (const std::exception& error) {
    fmt::print(stderr, "No kernel was tested: {}\n", error.what());
    return 2;
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
