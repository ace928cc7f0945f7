#include "comm/nccl/nccl_group.hpp"

#include <fmt/format.h>
#include <nccl.h>

#include <deque>

#include "comm/group.hpp"
#include "comm/large_groups.hpp"
#include "comm/nccl/nccl_communicator.hpp"
#include "core/cuda/cuda_calls.hpp"
#include "core/cuda/cuda_stream.hpp"
#include "core/cuda/event.hpp"
#include "core/error.hpp"

namespace troupe::cuda {
namespace {

// Any thread may use it. A failure is final.
// Follows one group's calls from launch to completion, and fails them at a deadline, an error or an abort.
class CallWatch {
 public:
  CallWatch(std::string group, NcclCommunicator& communicator, std::chrono::milliseconds timeout)
      : group_(std::move(group)), communicator_(communicator), timeout_(timeout) {}

  // Before a launch. Returns null, or the error that the call must fail with instead.
  std::exception_ptr admit(const Collective& call);

  // After a launch, with the events before and after it. Returns whether poll() has to be started again.
  bool follow(const Collective& call, std::shared_ptr<Event> begin, std::shared_ptr<Event> end);

  // After a launch that failed. Returns the error for the call.
  std::exception_ptr give_up(const Collective& call, const std::string& reason);

  // Returns whether any call is left.
  bool poll();

  // Fails the unfinished calls and all later ones. From then on, poll() leaves the communicator alone.
  void fail(const std::string& reason);

 private:
  using Clock = std::chrono::steady_clock;

  struct Pending {
    Collective call;
    std::shared_ptr<Event> begin;
    std::shared_ptr<Event> end;
    std::optional<Clock::time_point> deadline;  // Set when the GPU gets to the call.
  };

  // These need the lock.
  void drop_finished();
  void fail_pending(const std::string& reason);
  std::optional<std::string> problem_of(Pending& first);
  std::exception_ptr error_for(const Collective& call) const;

  const std::string group_;
  NcclCommunicator& communicator_;
  const std::chrono::milliseconds timeout_;

  std::mutex mutex_;
  std::deque<Pending> pending_;
  bool launching_ = false;
  bool polled_ = false;
  std::optional<std::string> failure_;
};

std::exception_ptr CallWatch::admit(const Collective& call) {
  const std::lock_guard lock(mutex_);
  launching_ = !failure_;
  return failure_ ? error_for(call) : nullptr;
}

bool CallWatch::follow(const Collective& call, std::shared_ptr<Event> begin, std::shared_ptr<Event> end) {
  const std::lock_guard lock(mutex_);
  launching_ = false;
  if (failure_) {
    // An abort came during the launch, so the event may fire without a result.
    end->fail(error_for(call));
    return false;
  }
  pending_.push_back({call, std::move(begin), std::move(end)});
  return !std::exchange(polled_, true);
}

std::exception_ptr CallWatch::give_up(const Collective& call, const std::string& reason) {
  const std::lock_guard lock(mutex_);
  fail_pending(reason);
  launching_ = false;
  return error_for(call);
}

bool CallWatch::poll() {
  const std::lock_guard lock(mutex_);
  drop_finished();
  if (!pending_.empty()) {
    if (const std::optional<std::string> problem = problem_of(pending_.front())) fail_pending(*problem);
  }
  polled_ = !pending_.empty();
  return polled_;
}

void CallWatch::fail(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  drop_finished();
  fail_pending(reason);
}

void CallWatch::drop_finished() {
  while (!pending_.empty() && pending_.front().end->outcome() == std::exception_ptr()) pending_.pop_front();
}

// The failure is marked before the abort, which lets the events fire. An idle communicator has nothing to
// abort, and can still close in good order.
void CallWatch::fail_pending(const std::string& reason) {
  if (!failure_) failure_ = reason;
  // An error that the call has inherited is nearer to the cause.
  if (!pending_.empty() && !pending_.front().end->past().error())
    pending_.front().end->fail(error_for(pending_.front().call));
  if (!pending_.empty() || launching_) communicator_.abort();
  pending_.clear();
}

std::optional<std::string> CallWatch::problem_of(Pending& first) {
  // The call would otherwise hand its peers whatever the failed work left behind.
  if (first.end->outcome().value_or(nullptr)) return "work that it depends on failed";
  if (!first.deadline && first.begin->outcome()) first.deadline = Clock::now() + timeout_;
  if (first.deadline && Clock::now() > *first.deadline)
    return fmt::format("it did not finish within {}", in_seconds(timeout_));
  return communicator_.problem();
}

std::exception_ptr CallWatch::error_for(const Collective& call) const {
  return std::make_exception_ptr(RunError("the {} group's {} of {} bytes failed: {}", group_,
                                          name_of(call.kind), call.whole.bytes(), *failure_));
}

ncclDataType_t nccl_type(DType dtype) {
  switch (dtype) {
    case DType::f32: return ncclFloat32;
    case DType::bf16: return ncclBfloat16;
    case DType::f16: return ncclFloat16;
    case DType::f64: return ncclFloat64;
    case DType::i32: return ncclInt32;
    case DType::u8: break;
  }
  return ncclUint8;
}

bool is_even(const Partition& parts) { return parts.largest() * parts.parts == parts.total; }

// Makes calls 0 to count - 1 as one launch.
template <class Call>
ncclResult_t grouped(int64_t count, Call call) {
  ncclResult_t result = ncclGroupStart();
  if (result != ncclSuccess) return result;
  const auto sound = [&] { return result == ncclSuccess || result == ncclInProgress; };
  for (int index = 0; index < count && sound(); ++index) result = call(index);
  const ncclResult_t launched = ncclGroupEnd();
  return sound() ? launched : result;
}

// NCCL's all-gather and reduce-scatter take one count, so uneven parts become a call rooted at each owner.
// `rooted` gets the root, its range of the whole, and its part. Only the root uses the part, so the others
// pass that range again.
template <class Rooted>
ncclResult_t for_each_owner(const Collective& call, int64_t member, Rooted rooted) {
  return grouped(call.parts.parts, [&](int root) {
    const View range = call.whole.elements(call.parts[root]);
    return range.size() > 0 ? rooted(root, range, root == member ? call.part : range) : ncclSuccess;
  });
}

// Both ends know that a piece is empty, and leave it out.
ncclResult_t all_to_all(const Collective& call, int64_t member, ncclComm_t communicator,
                        cudaStream_t stream) {
  const ncclDataType_t type = nccl_type(call.whole.dtype);
  return grouped(2 * std::ssize(call.senders), [&](int index) {
    const int peer = index / 2;
    const bool sending = index % 2 == 0;
    const View piece = sending ? call.piece_for(peer, member) : call.piece_from(peer, member);
    if (piece.size() == 0) return ncclSuccess;
    return sending ? ncclSend(piece.data, piece.size(), type, peer, communicator, stream)
                   : ncclRecv(piece.data, piece.size(), type, peer, communicator, stream);
  });
}

// A part that is its own range of the whole is exactly what NCCL calls in place.
// `member` is this rank's place in the group. The result may be ncclInProgress.
ncclResult_t issue(const Collective& call, int64_t member, ncclComm_t communicator, cudaStream_t stream) {
  const ncclDataType_t type = nccl_type(call.whole.dtype);
  void* const whole = call.whole.data;
  switch (call.kind) {
    case Collective::Kind::all_reduce:
      return ncclAllReduce(whole, whole, call.whole.size(), type, ncclSum, communicator, stream);
    case Collective::Kind::all_gather:
      if (is_even(call.parts))
        return ncclAllGather(call.part.data, whole, call.part.size(), type, communicator, stream);
      return for_each_owner(call, member, [&](int root, View range, View part) {
        return ncclBroadcast(part.data, range.data, range.size(), type, root, communicator, stream);
      });
    case Collective::Kind::reduce_scatter:
      if (is_even(call.parts))
        return ncclReduceScatter(whole, call.part.data, call.part.size(), type, ncclSum, communicator,
                                 stream);
      return for_each_owner(call, member, [&](int root, View range, View part) {
        return ncclReduce(range.data, part.data, range.size(), type, ncclSum, root, communicator, stream);
      });
    case Collective::Kind::all_to_all: return all_to_all(call, member, communicator, stream);
    case Collective::Kind::broadcast: break;
  }
  return ncclBroadcast(whole, whole, call.whole.size(), type, 0, communicator, stream);
}

int nccl_version_code() {
  int code = 0;
  ncclGetVersion(&code);
  return code;
}

std::optional<std::string> find_reason_to_chain(const Environment& environment) {
  if (nccl_version_code() < NCCL_VERSION(2, 26, 0))
    return fmt::format("NCCL {} is older than 2.26", nccl_version());
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "asking for the driver's version");
  if (driver < 12030) return "the driver is older than CUDA 12.3";
  if (environment.get("NCCL_LAUNCH_ORDER_IMPLICIT") != "1") return "NCCL_LAUNCH_ORDER_IMPLICIT is not 1";
  return std::nullopt;
}

}  // namespace

class NcclGroups::NcclGroup final : public Group {
 public:
  NcclGroup(NcclGroups& shared, const GroupSpec& spec, Rendezvous& rendezvous, GroupTimeouts timeouts)
      : shared_(shared),
        place_(spec.axis()),
        timeout_(timeouts.call),
        communicator_(shared.device_.gpu(), spec, rendezvous, timeouts.start),
        watch_(std::make_shared<CallWatch>(spec.name, communicator_, timeouts.call)) {}

  ~NcclGroup() override { watch_->fail("the group was closed"); }

  void enqueue(Stream& stream, const Collective& call) override {
    TROUPE_ASSERT(call.suits(place_.index, place_.size));
    CudaStream& own = CudaStream::from(stream);
    const std::lock_guard lock(shared_.launch_mutex_);
    if (shared_.last_end_) own.wait_for(shared_.last_end_);
    if (own.failed()) return;
    if (const std::exception_ptr error = watch_->admit(call)) return own.fail(error);
    launch(own, call);
  }

  void abort() override { watch_->fail("the group was aborted"); }

 private:
  void launch(CudaStream& stream, const Collective& call) {
    std::shared_ptr<Event> begin = stream.mark();
    try {
      const Work work(stream, name_of(call.kind));
      if (call.whole.size() > 0 || call.part.size() > 0) {
        communicator_.run([&](ncclComm_t handle) { return issue(call, place_.index, handle, work.handle()); },
                          timeout_);
      }
    } catch (const RunError& error) {
      return stream.fail(watch_->give_up(call, error.what()));
    }
    std::shared_ptr<Event> end = stream.mark();
    if (shared_.reason_to_chain_) shared_.last_end_ = end;
    if (watch_->follow(call, std::move(begin), std::move(end)))
      shared_.device_.poller().watch([watch = watch_] { return watch->poll(); });
  }

  NcclGroups& shared_;
  const Axis place_;
  const std::chrono::milliseconds timeout_;
  NcclCommunicator communicator_;
  const std::shared_ptr<CallWatch> watch_;  // The poller may hold it for a moment longer.
};

NcclGroups::NcclGroups(CudaDevice& device, const Environment& environment)
    : device_(device), reason_to_chain_(find_reason_to_chain(environment)) {}

std::unique_ptr<Group> NcclGroups::connect(const GroupSpec& spec, Rendezvous& rendezvous,
                                           GroupTimeouts timeouts) {
  try {
    return std::make_unique<NcclGroup>(*this, spec, rendezvous, timeouts);
  } catch (const RunError& error) {
    throw RunError("the {} group of ranks {} could not connect: {}", spec.name, name_ranks(spec.members),
                   error.what());
  }
}

std::string nccl_version() {
  const int code = nccl_version_code();
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

}  // namespace troupe::cuda
