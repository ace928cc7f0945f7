// The module's entry table, and the back end that it opens.
#include <fmt/core.h>

#include "comm/cuda_entry.hpp"
#include "comm/nccl/nccl_group.hpp"
#include "comm/nccl/survey.hpp"
#include "kernels/cuda/cuda_kernels.hpp"

namespace troupe::cuda {
namespace {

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
