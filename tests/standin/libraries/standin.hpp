// A stand-in for the CUDA runtime, cuBLASLt, cuDNN and NCCL, for tests on machines with no GPU. It defines
// their functions, so the module's sources link against it unchanged. This header is how tests and the shim
// steer it.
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
#include <set>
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

// What is wrong with the machine. The names are those of TROUPE_STANDIN_FAULTS.
enum class Fault {
  tensor_cores_wrong,     // mma takes two rows of b for each other.
  gate_skipped,           // That kernel does nothing.
  cublas_first_wrong,     // The best algorithm for each call leaves out the last term of its sums.
  cublas_first_faults,    // The best one for a call with a bias fails the GPU.
  cublas_wrong,           // All leave out that term.
  cudnn_wrong,            // Its backward pass leaves out each document's last query.
  cudnn_ignores_strides,  // Of the queries.
  cudnn_window_too_wide,  // By one key.
  cudnn_faults,           // It fails the GPU.
  cudnn_crashes,          // It kills the process.
  cudnn_hangs,
  nvls_start_fails,  // NCCL_NVLS_ENABLE=0 cures it.
  nccl_start_fails,
  nccl_start_hangs,
  cublas_splits_depth,  // Where it may, by the count of rows. Only batch-invariant kernels mind.
  gate_skipped_on_gpu_1,
};

// TROUPE_STANDIN_HANG: GPU:COUNT:NAME. On that GPU, the kernel of that name never ends at its COUNTth launch.
struct HangingKernel {
  int gpu = 0;
  int64_t launch = 0;
  std::string name;
};

// A process starts with the values of the variables named here.
struct Options {
  int gpus = 4;                           // TROUPE_STANDIN_GPUS. 0 acts as no driver, -1 as a driver alone.
  uint64_t seed = 0;                      // TROUPE_STANDIN_SEED
  std::optional<BrokenLink> broken_link;  // TROUPE_STANDIN_BROKEN_LINK: A-B:zeros or A-B:hang, then :p2p.
  // TROUPE_STANDIN_DRY=FILE measures the host alone. Kernels are not run, but for the one that counts
  // updates. At exit FILE gets a line "count name" for each kernel, and for the bytes of each kind of copy.
  std::optional<std::string> dry;
  int capability = 90;     // TROUPE_STANDIN_CAPABILITY
  bool has_cudnn = false;  // TROUPE_STANDIN_CUDNN=1
  std::set<Fault> faults;  // TROUPE_STANDIN_FAULTS, with commas between them.
  std::optional<HangingKernel> hanging_kernel;
  int64_t memory = int64_t{24} << 30;
  int driver_version = CUDART_VERSION;
  int nccl_version = 22809;

  bool has(Fault fault) const { return faults.contains(fault); }
};

// What a block can ask for.
constexpr size_t most_shared_bytes(int capability) {
  return (capability == 75                        ? 64
          : capability == 80                      ? 163
          : capability == 90 || capability == 100 ? 227
                                                  : 99)
         << 10;
}

// With TROUPE_STANDIN_COUNTS=PREFIX, a process writes these to PREFIX.PID at exit, a "name value" per line.
struct Counts {
  int64_t kernel_launches = 0;  // With matmuls, without collectives.
  int64_t collectives = 0;
  int64_t rooted_collectives = 0;  // Broadcasts and reduces, singly even within a group of calls.
  int64_t descriptors = 0;         // That cuBLASLt made.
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

Options options();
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

// The body of a kernel that never ends. Only the end of the process frees its GPU.
[[noreturn]] void hang_forever();

// Fails the current GPU as a kernel's fault does: it runs nothing more, and every call gives this reason.
void fail_context(const std::string& reason);

}  // namespace troupe::standin
