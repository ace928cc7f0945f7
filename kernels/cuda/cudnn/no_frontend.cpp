#include "kernels/cuda/cudnn/library.hpp"

namespace troupe::cuda::cudnn {
namespace {

[[noreturn]] void refuse() { throw Refusal("troupe was built without cuDNN"); }

}  // namespace

std::unique_ptr<Planner> make_planner(int /*gpu*/, int /*architecture*/, cudaStream_t /*stream*/) {
  refuse();
}

void check_support(const GraphShape& /*shape*/, int /*architecture*/, std::string_view /*properties*/) {
  refuse();
}

int64_t check_compilation(const GraphShape& /*shape*/, int /*architecture*/,
                          std::string_view /*properties*/) {
  refuse();
}

std::string library_version() { return {}; }

}  // namespace troupe::cuda::cudnn
