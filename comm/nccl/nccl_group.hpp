// Collectives on device memory, by NCCL, for CUDA streams.
#pragma once

#include <chrono>

#include "comm/group.hpp"
#include "comm/rendezvous.hpp"
#include "config/mesh.hpp"
#include "core/cuda/cuda_device.hpp"
#include "core/environment.hpp"

namespace troupe::cuda {

// What the groups of one GPU share. It must outlive them.
//
// Kernels of two communicators can deadlock unless every GPU starts them in one order. The tickets give the
// host's calls that order. NCCL carries it over to the GPU if it can, and otherwise each collective waits for
// the end of the one before.
class NcclGroups {
 public:
  NcclGroups(CudaDevice& device, const Environment& environment);

  // Why collectives cannot overlap, if they cannot.
  const std::optional<std::string>& reason_to_chain() const { return reason_to_chain_; }

  // As CudaBackend::connect. A rank in several groups must connect them in one global order.
  std::unique_ptr<Group> connect(const GroupSpec& spec, Rendezvous& rendezvous, GroupTimeouts timeouts);

 private:
  class NcclGroup;

  CudaDevice& device_;
  const std::optional<std::string> reason_to_chain_;

  std::mutex launch_mutex_;          // Two threads may not call NCCL at once for one GPU.
  std::shared_ptr<Event> last_end_;  // Of the latest collective, when they are chained.
};

// Such as "2.28.9".
std::string nccl_version();

}  // namespace troupe::cuda
