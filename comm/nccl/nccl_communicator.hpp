// Owns one non-blocking NCCL communicator. Any thread may use it, and NCCL sees one at a time.
#pragma once

#include <nccl.h>

#include <chrono>
#include <functional>
#include <future>
#include <mutex>

#include "comm/rendezvous.hpp"
#include "config/mesh.hpp"

namespace troupe::cuda {

class NcclCommunicator {
 public:
  using Call = std::function<ncclResult_t(ncclComm_t)>;

  // Blocks until all members have joined. Throws RunError if they have not within `timeout`.
  NcclCommunicator(int gpu, const GroupSpec& spec, Rendezvous& rendezvous, std::chrono::milliseconds timeout);
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  // Unless it was aborted, its calls must be done.
  ~NcclCommunicator();

  // Makes the call, and returns once NCCL has put it in its stream. On failure it aborts and throws RunError
  // with the reason alone.
  void run(const Call& call, std::chrono::milliseconds timeout);

  // What NCCL's own threads have found wrong, if anything.
  std::optional<std::string> problem();

  // Does not wait. Kernels in flight return without their results, and the stream goes on.
  void abort();

 private:
  ncclResult_t with_handle(const Call& call);
  void await_abort();

  const int gpu_;
  const std::shared_ptr<const std::string> name_;  // NCCL keeps a pointer to it.

  std::mutex mutex_;
  ncclComm_t handle_ = nullptr;  // Null once aborted.
  std::shared_future<void> aborted_;
};

// Such as "30 s" or "0.25 s".
std::string in_seconds(std::chrono::milliseconds duration);

}  // namespace troupe::cuda
