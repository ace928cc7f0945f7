// Follows one group's calls from launch to completion, and fails them at a deadline, an error or an abort.
#pragma once

#include <deque>

#include "comm/group.hpp"
#include "comm/nccl/nccl_communicator.hpp"
#include "core/cuda/event.hpp"

namespace troupe::cuda {

// Any thread may use it. A failure is final.
class CallWatch {
 public:
  CallWatch(std::string group, NcclCommunicator& communicator, std::chrono::milliseconds timeout)
      : group_(std::move(group)), communicator_(communicator), timeout_(timeout) {}

  // Before a launch. Returns null, or the error that the call must fail with instead.
  std::exception_ptr admit(const Collective& call);

  // After it, with the events on either side. Returns whether poll() has to be started again.
  bool follow(const Collective& call, std::shared_ptr<Event> begin, std::shared_ptr<Event> end);

  // Or if it failed. Returns the error for the call.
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

}  // namespace troupe::cuda
