// The stand-in's GPU, with the kernels under the shim.
#include "core/cuda/cuda_device.hpp"
#include "kernels/cuda/cuda_kernels.hpp"
#include "tests/cuda/kernels/gpu.hpp"

namespace troupe::test {

void with_gpu(const std::function<void(Device&, Kernels&)>& visit) {
  cuda::CudaDevice device(0);
  visit(device, *cuda::make_kernels(device, 0, {}));
}

}  // namespace troupe::test
