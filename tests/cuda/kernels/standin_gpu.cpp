// The stand-in's GPU, with the kernels under the shim.
#include "core/cuda/cuda_device.hpp"
#include "kernels/cuda/cuda_kernels.hpp"
#include "tests/cuda/kernels/gpu.hpp"
#include "tests/standin/libraries/standin.hpp"

namespace troupe::test {

void with_gpu(const std::function<void(Device&, Kernels&)>& visit) {
  cuda::CudaDevice device(0);
  visit(device, *cuda::make_kernels(device, 0, test_options()));
}

// These differ in their instructions or in their shared memory.
std::vector<int> gpu_capabilities() { return {75, 89, 90}; }

void use_capability(int capability) { standin::reset({.capability = capability, .has_cudnn = true}); }

}  // namespace troupe::test
