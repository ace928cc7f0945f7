// A stand-in for the CUDA runtime, cuBLASLt and NCCL, for tests on machines with no GPU. It defines their
// functions, so the module's sources link against it unchanged. This header is how tests and the shim steer
// it.
//
// Each GPU is a thread. It puts work off until the host asks for a result and has stopped enqueueing, and
// then prefers streams by a priority that the seed fixes, so a missing wait gives wrong numbers for many
// seeds. Fresh memory holds NaNs. Where the processor has protection keys, only the GPUs' threads can touch
// device memory.
//
// Misuse is a violation. It is printed, it fails the GPU as a fault would, with its text as the error's, and
// the process exits with status 70 unless a test has taken it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace troupe::standin {

// Affects every collective of a communicator that has both GPUs.
struct BrokenLink {
  enum class Effect { zeros, hang };

  int first = 0;
  int second = 0;
  Effect effect = Effect::zeros;   // With zeros, each of the two gets zeros in place of the other's data.
  bool only_peer_to_peer = false;  // NCCL_P2P_DISABLE=1 cures it.
};

// A process starts with the values of the variables named here.
struct Options {
  int gpus = 4;                           // TROUPE_STANDIN_GPUS. 0 acts as no driver, -1 as a driver alone.
  uint64_t seed = 0;                      // TROUPE_STANDIN_SEED
  std::optional<BrokenLink> broken_link;  // TROUPE_STANDIN_BROKEN_LINK: A-B:zeros or A-B:hang, then :p2p.
  // TROUPE_STANDIN_DRY=FILE measures the host alone. Kernels are not run, but for the one that counts
  // updates. At exit FILE gets a line "count name" for each kernel, and for the bytes of each kind of copy.
  std::optional<std::string> dry;
  int capability = 90;
  int64_t memory = int64_t{8} << 30;
  int driver_version = CUDART_VERSION;
  int nccl_version = 22809;
};

// With TROUPE_STANDIN_COUNTS=PREFIX, a process writes these to PREFIX.PID at exit, a "name value" per line.
struct Counts {
  int64_t kernel_launches = 0;  // With matrix products, without collectives.
  int64_t collectives = 0;
  int64_t allocations = 0;
  int64_t frees = 0;
  int64_t pageable_copies = 0;
  int64_t stream_synchronizations = 0;
  int64_t device_synchronizations = 0;
  int64_t event_synchronizations = 0;

  bool operator==(const Counts&) const = default;
};

// Finishes all work, then revives failed GPUs and clears the counts.
void reset(const Options& options = {});

Counts counts();

// The violations since the last call.
std::vector<std::string> take_violations();

// Launches a kernel. `body` runs later, on the GPU's thread, and fails the context if it throws. As with a
// real launch, a refusal shows in cudaGetLastError().
void enqueue(cudaStream_t stream, const char* name, std::function<void()> body);

// Whether the range lies in one allocation of the current GPU. A kernel's GPU is current on its thread.
bool is_device_memory(const void* data, size_t bytes);

// Whether the range lies in one allocation of pinned host memory.
bool is_pinned_memory(const void* data, size_t bytes);

// Fails the current GPU as a kernel's fault does: it runs nothing more, and every call gives this reason.
void fail_context(const std::string& reason);

}  // namespace troupe::standin
