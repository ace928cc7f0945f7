#include "comm/nccl/nccl_communicator.hpp"

#include <fmt/format.h>

#include <cstring>
#include <thread>

#include "comm/large_groups.hpp"
#include "core/cuda/cuda_calls.hpp"
#include "core/error.hpp"

namespace troupe::cuda {
namespace {

using Clock = std::chrono::steady_clock;

// A launch takes tens of microseconds. Joining, and a first call that connects to peers, take far longer.
constexpr std::chrono::microseconds spinning_time{500};
constexpr std::chrono::microseconds polling_pause{100};

// How long closing or aborting may hold up the report of an error or the end of the process.
constexpr std::chrono::seconds closing_time{5};

bool is_error(ncclResult_t result) { return result != ncclSuccess && result != ncclInProgress; }

std::string describe(ncclResult_t result) {
  const std::string_view detail = ncclGetLastError(nullptr);
  return fmt::format("NCCL reports \"{}\"{}{}", ncclGetErrorString(result), detail.empty() ? "" : ": ",
                     detail);
}

ncclResult_t state_of(ncclComm_t handle) {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t result = ncclCommGetAsyncError(handle, &state);
  return result == ncclSuccess ? state : result;
}

// The first member makes it.
ncclUniqueId share_unique_id(const GroupSpec& spec, Rendezvous& rendezvous) {
  const std::string key = "nccl/" + key_of(spec);
  ncclUniqueId id{};
  if (spec.index == 0) {
    if (const ncclResult_t result = ncclGetUniqueId(&id); result != ncclSuccess)
      throw RunError("{}", describe(result));
    rendezvous.put(key, std::string(id.internal, sizeof id.internal));
  } else {
    const std::string bytes = rendezvous.get(key);
    if (bytes.size() != sizeof id.internal) throw RunError("its unique id has {} bytes", bytes.size());
    std::memcpy(id.internal, bytes.data(), bytes.size());
  }
  return id;
}

}  // namespace

NcclCommunicator::NcclCommunicator(int gpu, const GroupSpec& spec, Rendezvous& rendezvous,
                                   std::chrono::milliseconds timeout)
    : gpu_(gpu), name_(std::make_shared<const std::string>(spec.name)) {
  check(cudaSetDevice(gpu_), "selecting the GPU");
  const ncclUniqueId id = share_unique_id(spec, rendezvous);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  // Only a non-blocking communicator can be aborted while a call is in progress.
  config.blocking = 0;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  config.commName = name_->c_str();
#endif
  const ncclResult_t result = ncclCommInitRankConfig(&handle_, static_cast<int>(spec.size()), id,
                                                     static_cast<int>(spec.index), &config);
  if (handle_ == nullptr) throw RunError("{}", describe(result));
  run([result](ncclComm_t) { return result; }, timeout);
}

NcclCommunicator::~NcclCommunicator() {
  if (handle_ == nullptr) {
    await_abort();
    return;
  }
  try {
    check(cudaSetDevice(gpu_), "selecting the GPU");
    // A peer may still need data that has left this GPU but not this process, which an abort would drop.
    run(ncclCommFinalize, closing_time);
    ncclCommDestroy(handle_);
  } catch (const RunError&) {
    abort();
  }
}

void NcclCommunicator::run(const Call& call, std::chrono::milliseconds timeout) {
  const Clock::time_point start = Clock::now();
  try {
    for (ncclResult_t result = with_handle(call); result != ncclSuccess; result = with_handle(state_of)) {
      if (is_error(result)) throw RunError("{}", describe(result));
      const Clock::duration waited = Clock::now() - start;
      if (waited > timeout) throw RunError("not every member answered within {}", in_seconds(timeout));
      if (waited < spinning_time) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(polling_pause);
      }
    }
  } catch (const RunError&) {
    abort();
    // Until then, a thread of NCCL's may still use the caller's stream.
    await_abort();
    throw;
  }
}

std::optional<std::string> NcclCommunicator::problem() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || handle_ == nullptr) return std::nullopt;
  const ncclResult_t state = state_of(handle_);
  return is_error(state) ? std::optional(describe(state)) : std::nullopt;
}

// ncclCommAbort frees device memory, so it waits for the whole GPU, where another communicator's kernel may
// hang until that is aborted too. Hence a thread for each.
void NcclCommunicator::abort() {
  const std::lock_guard lock(mutex_);
  if (handle_ == nullptr) return;
  std::packaged_task<void()> task([gpu = gpu_, name = name_, handle = std::exchange(handle_, nullptr)] {
    cudaSetDevice(gpu);
    ncclCommAbort(handle);
  });
  aborted_ = task.get_future();
  std::thread(std::move(task)).detach();
}

ncclResult_t NcclCommunicator::with_handle(const Call& call) {
  const std::lock_guard lock(mutex_);
  if (handle_ == nullptr) throw RunError("the group was aborted");
  return call(handle_);
}

void NcclCommunicator::await_abort() { aborted_.wait_for(closing_time); }

std::string in_seconds(std::chrono::milliseconds duration) {
  return fmt::format("{:g} s", std::chrono::duration<double>(duration).count());
}

}  // namespace troupe::cuda
