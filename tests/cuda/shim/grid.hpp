// Runs a kernel's grid on the calling thread: block after block, with a block's threads as fibers.
//
// A warp runs as far as it can before the next starts, and blocks, warps and lanes go forwards or backwards
// by a seeded coin. So where a barrier is missing, some thread reads what another has not yet written or has
// already replaced. Shared memory starts as NaNs, and has just the size that was asked for.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

namespace troupe::shim {

struct Launch {
  const char* name = "";
  const void* kernel = nullptr;
  unsigned blocks = 0;
  int threads = 0;
  size_t shared_bytes = 0;
};

// Hands the grid to the stand-in, or refuses it as a GPU would. `thread` is the kernel with its arguments.
cudaError_t launch(const Launch& launch, cudaStream_t stream, std::function<void()> thread);

// Runs the grid now. Throws RunError if threads disagree on a barrier or a shuffle.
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

// Every lane of a whole warp must come to the same site. Returns the bits that lane `from` gave.
uint64_t exchange_in_warp(Site site, unsigned mask, uint64_t bits, unsigned from);

}  // namespace troupe::shim
