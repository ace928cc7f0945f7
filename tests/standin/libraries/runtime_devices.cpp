// The CUDA runtime's calls about devices, versions and errors.
#include <cstring>

#include "tests/standin/libraries/runtime_call.hpp"

using namespace troupe::standin;

namespace {

// Few, so that kernels which size their grids by it have to loop.
constexpr int multiprocessors = 4;

cudaDeviceProp properties_of(const Options& options) {
  cudaDeviceProp properties{};
  fmt::format_to_n(properties.name, sizeof properties.name - 1, "Stand-in GPU");
  properties.major = options.capability / 10;
  properties.minor = options.capability % 10;
  properties.totalGlobalMem = options.memory;
  properties.multiProcessorCount = multiprocessors;
  properties.warpSize = 32;
  properties.maxThreadsPerBlock = 1024;
  properties.maxThreadsPerMultiProcessor = 1024;
  properties.sharedMemPerBlock = 48 << 10;
  properties.sharedMemPerBlockOptin = most_shared_bytes(options.capability);
  return properties;
}

// A call about the given GPU, which need not be the current one.
template <class Body>
cudaError_t ask_about(const char* name, int gpu, Body body) {
  return runtime_call(name, OnFailedGpu::proceed, [&](Machine& machine, Machine::Lock&) {
    if (gpu < 0 || gpu >= machine.options.gpus) return cudaErrorInvalidDevice;
    body(machine.options);
    return cudaSuccess;
  });
}

struct ErrorText {
  const char* name;
  const char* text;
};

ErrorText describe(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return {"cudaSuccess", "no error"};
    case cudaErrorInvalidValue: return {"cudaErrorInvalidValue", "an argument is out of range"};
    case cudaErrorMemoryAllocation: return {"cudaErrorMemoryAllocation", "out of memory"};
    case cudaErrorInsufficientDriver: return {"cudaErrorInsufficientDriver", "the driver is missing or old"};
    case cudaErrorNoDevice: return {"cudaErrorNoDevice", "there is no GPU"};
    case cudaErrorInvalidDevice: return {"cudaErrorInvalidDevice", "there is no GPU of that number"};
    case cudaErrorNotReady: return {"cudaErrorNotReady", "the work is not done"};
    case context_error: return {"cudaErrorLaunchFailure", "the GPU has failed"};
    default: return {"cudaErrorUnknown", "an error that the stand-in does not know"};
  }
}

}  // namespace

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  const Machine::Lock lock = Machine::instance().lock();
  const Options& options = Machine::instance().options;
  *driverVersion = options.gpus == 0 ? 0 : options.driver_version;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* runtimeVersion) {
  *runtimeVersion = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return ask_about(__func__, 0, [&](const Options& options) { *count = options.gpus; });
}

cudaError_t cudaSetDevice(int device) {
  return ask_about(__func__, device, [&](const Options&) {
    this_thread().gpu = device;
    this_thread().gpu_chosen = true;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return ask_about(__func__, 0, [&](const Options&) { *device = this_thread().gpu; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  return ask_about(__func__, device, [&](const Options& options) {
    *prop = properties_of(options);
    prop->uuid.bytes[0] = static_cast<char>(device);
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int device) {
  return ask_about(__func__, device, [&](const Options& options) {
    const cudaDeviceProp gpu = properties_of(options);
    switch (attr) {
      case cudaDevAttrComputeCapabilityMajor: *value = gpu.major; break;
      case cudaDevAttrComputeCapabilityMinor: *value = gpu.minor; break;
      case cudaDevAttrMultiProcessorCount: *value = gpu.multiProcessorCount; break;
      case cudaDevAttrWarpSize: *value = gpu.warpSize; break;
      case cudaDevAttrMaxThreadsPerBlock: *value = gpu.maxThreadsPerBlock; break;
      case cudaDevAttrMaxThreadsPerMultiProcessor: *value = gpu.maxThreadsPerMultiProcessor; break;
      case cudaDevAttrMaxSharedMemoryPerBlock: *value = static_cast<int>(gpu.sharedMemPerBlock); break;
      case cudaDevAttrMaxSharedMemoryPerBlockOptin:
        *value = static_cast<int>(gpu.sharedMemPerBlockOptin);
        break;
      default: throw Misuse{fmt::format("the stand-in lacks attribute {}", static_cast<int>(attr))};
    }
  });
}

// A broken link is claimed to work, as some drivers do.
cudaError_t cudaDeviceCanAccessPeer(int* canAccessPeer, int device, int peerDevice) {
  return ask_about(__func__, std::max(device, peerDevice),
                   [&](const Options&) { *canAccessPeer = device != peerDevice ? 1 : 0; });
}

cudaError_t cudaDeviceSynchronize() {
  return runtime_call(__func__, [](Machine& machine, Machine::Lock& lock) {
    ++machine.counts.device_synchronizations;
    machine.current_gpu().finish_all(lock);
    return cudaSuccess;
  });
}

cudaError_t cudaPeekAtLastError() {
  runtime_call(__func__, [](Machine&, Machine::Lock&) { return cudaSuccess; });
  return this_thread().last_error;
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  this_thread().last_error = cudaSuccess;
  return error;
}

const char* cudaGetErrorName(cudaError_t error) { return describe(error).name; }

const char* cudaGetErrorString(cudaError_t error) {
  const Machine::Lock lock = Machine::instance().lock();
  const char* reason = Machine::instance().failure_text();
  return error == context_error && reason != nullptr ? reason : describe(error).text;
}
