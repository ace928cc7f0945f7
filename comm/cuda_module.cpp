#include "comm/cuda_module.hpp"

#include <dlfcn.h>

#include "core/error.hpp"

namespace troupe {

const CudaEntry& load_cuda_module(const Environment& environment) {
  const std::filesystem::path path =
      environment.get("TROUPE_CUDA_MODULE").value_or(this_program().replace_filename("libtroupe_cuda.so"));
  if (!std::filesystem::exists(path)) {
    throw RunError("there is no CUDA module at {}; install the CUDA toolkit and NCCL, and build troupe again",
                   path.string());
  }
  void* module = ::dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) {
    throw RunError(
        "cannot load the CUDA module: {}; add the folders of NVIDIA's libraries to LD_LIBRARY_PATH",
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
