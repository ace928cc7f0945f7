#include "comm/nccl/nccl_group.hpp"

#include <fmt/format.h>

#include "comm/nccl/call_watch.hpp"
#include "comm/nccl/nccl_calls.hpp"
#include "core/cuda/cuda_calls.hpp"
#include "core/cuda/cuda_stream.hpp"
#include "core/error.hpp"

namespace troupe::cuda {
namespace {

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
    throw RunError("the {} group of ranks {} could not connect: {}", spec.name, fmt::join(spec.members, ", "),
                   error.what());
  }
}

std::string nccl_version() {
  const int code = nccl_version_code();
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

}  // namespace troupe::cuda
