// The GPU that these tests run on. One program defines it by the stand-in, and the other by the real module.
#pragma once

#include <functional>

#include "core/device.hpp"
#include "kernels/gpu_options.hpp"

namespace troupe::test {

// The kernels are new each time, since they keep workspaces for every stream that they have seen.
void with_gpu(const std::function<void(Device&, Kernels&)>& visit);

// The capabilities that a test should try, and the means to try one. A real GPU has only its own.
std::vector<int> gpu_capabilities();
void use_capability(int capability);

// For with_gpu. A kernel that fails its self-check fails the test.
GpuKernelOptions test_options();

// While it lives, with_gpu's kernels insist on cuDNN. Otherwise they take troupe's own attention.
class UsingCudnn {
 public:
  UsingCudnn();
  UsingCudnn(const UsingCudnn&) = delete;
  UsingCudnn& operator=(const UsingCudnn&) = delete;
  ~UsingCudnn();
};

}  // namespace troupe::test
