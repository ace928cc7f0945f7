// Runs a kernel's grid on the calling thread: block after block, with a block's threads as fibers.
//
// A warp runs as far as it can before the next starts, and blocks, warps and lanes go forwards or backwards
// by a seeded coin. So where a barrier is missing, some thread reads what another has not yet written or has
// already replaced. Shared memory starts as NaNs, and has just the size that was asked for.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

namespace troupe::shim {

struct Launch {
  const char* name = "";
  const void* kernel = nullptr;
  unsigned blocks = 0;
  int threads = 0;
  size_t shared_bytes = 0;
  // The driver fills these in.
  int capability = 90;
  bool has_wrong_tensor_cores = false;
};

// Hands the grid to the stand-in, or refuses it as a GPU would. `thread` is the kernel with its arguments.
cudaError_t launch(Launch launch, cudaStream_t stream, std::function<void()> thread);

// Runs the grid now. Throws RunError if threads disagree on a barrier or a warp's instruction, or fail the
// kernel.
void run_grid(const Launch& launch, const std::function<void()>& thread);

// A GPU loads a kernel at its first launch, unless told to before, and may stall while it does.
void load(const void* kernel);
void unload_all();
int64_t loads_by_launches();

// The rest is for a running kernel.

struct Place {
  uint3 thread;
  uint3 block;
  uint3 threads;
  uint3 blocks;
  void* shared_memory;
  size_t shared_bytes;
  int capability;
  bool has_wrong_tensor_cores;
};

inline Place& place() {
  static constinit thread_local Place current{};
  return current;
}

inline void* shared_memory() { return place().shared_memory; }

// Where in the source a thread waits.
struct Site {
  const char* file = "";
  int line = 0;
};

// Every thread of the block must come to the same site.
void wait_for_block(Site site);

// Every lane of a whole warp must come to the same site. `instruction` then runs once, on all their operands.
using WarpOperands = std::array<void*, 32>;
void run_in_warp(Site site, void* operand, void (*instruction)(const WarpOperands&));

// Likewise. Returns the bits that lane `from` gave.
uint64_t exchange_in_warp(Site site, unsigned mask, uint64_t bits, unsigned from);

// The thread's copies that have started and not been waited for. None may be left at its end.
struct PendingCopy {
  void* to;
  const void* from;
  int read;
  int bytes;
  int commits = 0;  // Since it started.
};
std::vector<PendingCopy>& pending_copies();

// The grid goes on, and throws at the end of the block. The reason must be a literal.
void fail_kernel(const char* reason);

}  // namespace troupe::shim
