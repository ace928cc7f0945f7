#include "comm/cuda_module.hpp"

#include <dlfcn.h>

#include "core/error.hpp"

namespace troupe {

std::filesystem::path cuda_module_of(const std::filesystem::path& program, const Environment& environment) {
  if (const std::optional<std::string> named = environment.get("TROUPE_CUDA_MODULE")) return *named;
  const std::filesystem::path folder = std::filesystem::weakly_canonical(program).parent_path();
  const std::filesystem::path installed = (folder / TROUPE_MODULE_FROM_PROGRAM).lexically_normal();
  const std::filesystem::path beside = folder / installed.filename();
  return !std::filesystem::exists(beside) && std::filesystem::exists(installed) ? installed : beside;
}

const CudaEntry& load_cuda_module(const Environment& environment) {
  const std::filesystem::path path = cuda_module_of(this_program(), environment);
  if (!std::filesystem::exists(path)) {
    throw RunError(
        "there is no CUDA module at {}; install the CUDA toolkit and NCCL and build troupe again, or with "
        "pip, build it with TROUPE_WHEEL_GPUS=all",
        path.string());
  }
  void* module = ::dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) {
    throw RunError(
        "cannot load the CUDA module: {}; install the wheel's extra cuda12 or cuda13, or add the folders of "
        "NVIDIA's libraries to LD_LIBRARY_PATH",
        ::dlerror());  // NOLINT(concurrency-mt-unsafe): glibc's is per thread.
  }
  const auto entry = reinterpret_cast<decltype(&troupe_cuda_entry)>(::dlsym(module, "troupe_cuda_entry"));
  if (entry == nullptr || entry()->version != std::string_view(TROUPE_VERSION)) {
    throw RunError("{} is not the CUDA module of troupe {}; build both together", path.string(),
                   TROUPE_VERSION);
  }
  return *entry();
}

}  // namespace troupe
