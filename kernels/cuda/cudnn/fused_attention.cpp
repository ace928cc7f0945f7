#include "kernels/cuda/fused_attention.hpp"

#include "core/cuda/cuda_calls.hpp"
#include "kernels/cuda/cudnn/planned_attention.hpp"

namespace troupe::cuda {
namespace {

int architecture_of(int gpu) {
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu), "reading the architecture");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu), "reading the architecture");
  return 10 * major + minor;
}

}  // namespace

std::unique_ptr<FusedAttention> make_fused_attention(Device& device, int gpu, cudaStream_t stream,
                                                     std::function<void(const std::string&)> note) {
  const int architecture = architecture_of(gpu);
  return cudnn::make_planned_attention(
      device, architecture, stream, [=] { return cudnn::make_planner(gpu, architecture, stream); },
      std::move(note));
}

std::string cudnn_version() { return cudnn::library_version(); }

}  // namespace troupe::cuda
