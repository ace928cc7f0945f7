// What the driver does about a launch: it checks the limits, loads the kernel and queues the grid.
#include <mutex>
#include <set>

#include "tests/standin/libraries/standin.hpp"
#include "tests/standin/shim/grid.hpp"

namespace troupe::shim {
namespace {

constexpr int most_threads = 1024;

struct Loader {
  std::mutex mutex;
  std::set<const void*> kernels;
  int64_t loads_by_launches = 0;
};

Loader& loader() {
  static Loader only;
  return only;
}

}  // namespace

cudaError_t launch(Launch launch, cudaStream_t stream, std::function<void()> thread) {
  if (launch.blocks == 0 || launch.blocks > INT32_MAX || launch.threads < 1 || launch.threads > most_threads)
    return cudaErrorInvalidConfiguration;
  const standin::Options options = standin::options();
  if (launch.shared_bytes > standin::most_shared_bytes(options.capability)) return cudaErrorInvalidValue;
  launch.capability = options.capability;
  launch.has_wrong_tensor_cores = options.has(standin::Fault::tensor_cores_wrong);
  {
    const std::scoped_lock lock(loader().mutex);
    if (loader().kernels.insert(launch.kernel).second) ++loader().loads_by_launches;
  }
  standin::enqueue(stream, launch.name, [launch, thread = std::move(thread)] { run_grid(launch, thread); });
  return cudaGetLastError();
}

void load(const void* kernel) {
  const std::scoped_lock lock(loader().mutex);
  loader().kernels.insert(kernel);
}

void unload_all() {
  const std::scoped_lock lock(loader().mutex);
  loader().kernels.clear();
  loader().loads_by_launches = 0;
}

int64_t loads_by_launches() {
  const std::scoped_lock lock(loader().mutex);
  return loader().loads_by_launches;
}

}  // namespace troupe::shim
