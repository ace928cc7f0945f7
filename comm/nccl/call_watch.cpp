#include "comm/nccl/call_watch.hpp"

#include "core/error.hpp"

namespace troupe::cuda {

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

}  // namespace troupe::cuda
