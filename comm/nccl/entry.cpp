// The module's entry table, and the back end that it opens.
#include <cublasLt.h>
#include <fmt/core.h>

#include <algorithm>

#include "comm/cuda_entry.hpp"
#include "comm/nccl/nccl_group.hpp"
#include "core/cuda/cuda_calls.hpp"
#include "core/cuda/nvml.hpp"
#include "core/error.hpp"
#include "kernels/cuda/cuda_kernels.hpp"
#include "kernels/cuda/cudnn/library.hpp"
#include "kernels/cuda/gpu_traits.hpp"

namespace troupe::cuda {
namespace {

constexpr int least_capability = 75;

std::string cuda_version(int code) { return fmt::format("{}.{}", code / 1000, code % 1000 / 10); }

// 0 without a driver.
int driver_version() {
  int code = 0;
  cudaDriverGetVersion(&code);
  return code;
}

class NoGpu : public InputError {
 public:
  using InputError::InputError;
};

int count_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  cudaGetLastError();
  if (driver_version() == 0 || status == cudaErrorStubLibrary) {
    throw InputError(
        "no NVIDIA driver was found; install one for CUDA {} or later, or if this is a container, start it "
        "with access to the GPUs",
        CUDART_VERSION / 1000);
  }
  if (status == cudaErrorInsufficientDriver) {
    throw InputError(
        "the NVIDIA driver supports CUDA up to {}, but troupe was built with CUDA {}; update the driver, or "
        "use a build of troupe for an older CUDA, such as the wheel's extra cuda12",
        cuda_version(driver_version()), cuda_version(CUDART_VERSION));
  }
  if (status == cudaSuccess || status == cudaErrorNoDevice) {
    throw NoGpu(
        "the NVIDIA driver shows no GPU; check that nvidia-smi lists one, and that CUDA_VISIBLE_DEVICES does "
        "not hide it");
  }
  throw InputError(
      "CUDA does not start: {} ({}); check nvidia-smi, and reboot if the driver was just updated",
      cudaGetErrorString(status), cudaGetErrorName(status));
}

Gpu describe_gpu(int index, int count) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), fmt::format("asking about GPU {}", index));
  Gpu gpu{properties.name, properties.major * 10 + properties.minor,
          static_cast<int64_t>(properties.totalGlobalMem)};
  for (const unsigned char byte : properties.uuid.bytes) gpu.id += fmt::format("{:02x}", byte);
  for (int peer = 0; peer < count; ++peer) {
    int reachable = 0;
    if (peer != index) check(cudaDeviceCanAccessPeer(&reachable, index, peer), "asking about peer access");
    if (reachable != 0) gpu.peers.push_back(peer);
  }
  return gpu;
}

bool is_usable(const Gpu& gpu) {
  return gpu.capability >= std::max(least_capability, oldest_built_capability());
}

std::string too_old(int index, const Gpu& gpu) {
  const std::string is = fmt::format("GPU {} ({}) is SM{}", index, gpu.name, gpu.capability);
  if (gpu.capability >= least_capability) {
    return fmt::format(
        "{}, but this build of troupe is for SM{} and later; run make on this machine, or use a package", is,
        oldest_built_capability());
  }
  return fmt::format(
      "{}, but troupe needs SM{} (Turing) or later; choose newer GPUs with CUDA_VISIBLE_DEVICES", is,
      least_capability);
}

CudaSurvey versions() {
  CudaSurvey found;
  if (const int driver = driver_version(); driver != 0) found.driver = cuda_version(driver);
  found.runtime = cuda_version(CUDART_VERSION);
  const size_t cublas = cublasLtGetVersion();
  found.cublas = fmt::format("{}.{}.{}", cublas / 10000, cublas / 100 % 100, cublas % 100);
  found.nccl = nccl_version();
  found.cudnn = cudnn::library_version();
  return found;
}

// Never throws, and creates no context, so it takes no memory on any GPU.
CudaSurvey survey() {
  CudaSurvey found;
  try {
    found = versions();
    const int count = count_gpus();
    const Nvml nvml;
    for (int index = 0; index < count; ++index) {
      Gpu& gpu = found.gpus.emplace_back(describe_gpu(index, count));
      const std::optional<Nvml::Memory> memory = nvml.memory_of(gpu.id);
      gpu.free_memory = memory ? std::min(static_cast<int64_t>(memory->free), gpu.memory) : gpu.memory;
    }
    if (std::ranges::none_of(found.gpus, is_usable)) found.problem = too_old(0, found.gpus[0]);
  } catch (const NoGpu& error) {
    found.problem = error.what();
    found.has_no_gpu = true;
  } catch (const std::exception& error) {
    found.problem = error.what();
  }
  return found;
}

// Throws InputError, with a way out, unless the module can run on that GPU.
void require_usable(int gpu) {
  const int count = count_gpus();
  if (gpu < 0 || gpu >= count) {
    throw InputError(
        "there is no GPU {}, since the driver shows {}; use fewer ranks, or check CUDA_VISIBLE_DEVICES", gpu,
        count);
  }
  if (const Gpu found = describe_gpu(gpu, count); !is_usable(found))
    throw InputError("{}, or train with --use_cpu", too_old(gpu, found));
}

// As CudaBackend::identity.
std::string identity_of(int gpu) {
  const Gpu found = describe_gpu(gpu, 0);
  const CudaSurvey libraries = versions();
  return fmt::format("{} {}, driver {} for CUDA {}, cuBLASLt {}, cuDNN {}", found.name, found.id,
                     Nvml().driver_build(), libraries.driver, libraries.cublas, libraries.cudnn);
}

class Backend final : public CudaBackend {
 public:
  explicit Backend(const CudaOptions& options)
      : note_(options.kernels.note),
        device_(options.gpu, {options.trace, options.watch, options.watches_every_kernel ? INT64_MAX : 4096}),
        kernels_(make_kernels(device_, options.gpu, options.kernels)),
        groups_(device_, Environment::of_process()) {}

  Device& device() override { return device_; }
  Kernels& kernels() override { return *kernels_; }
  std::string identity() const override { return identity_of(device_.gpu()); }

  std::unique_ptr<Group> connect(const GroupSpec& spec, Rendezvous& rendezvous,
                                 GroupTimeouts timeouts) override {
    if (const std::optional<std::string>& reason = groups_.reason_to_chain()) {
      std::call_once(noted_, [&] {
        note_(fmt::format("collectives run one at a time, even on different groups, because {}", *reason));
      });
    }
    return groups_.connect(spec, rendezvous, timeouts);
  }

 private:
  const std::function<void(const std::string&)> note_;
  std::once_flag noted_;
  CudaDevice device_;
  const std::unique_ptr<Kernels> kernels_;
  NcclGroups groups_;
};

std::unique_ptr<CudaBackend> open(const CudaOptions& options) {
  require_usable(options.gpu);
  return std::make_unique<Backend>(options);
}

}  // namespace
}  // namespace troupe::cuda

const troupe::CudaEntry* troupe_cuda_entry() {
  static constexpr troupe::CudaEntry entry{TROUPE_VERSION, troupe::cuda::survey, troupe::cuda::open};
  return &entry;
}
