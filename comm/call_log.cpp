#include "comm/call_log.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/metronome.hpp"

namespace troupe {
namespace {

constexpr int64_t done_calls_shown = 3;
constexpr size_t calls_shown = 8;

}  // namespace

class CallLog::WatchedGroup final : public Group {
 public:
  WatchedGroup(CallLog& log, std::unique_ptr<Group> inner, std::string name)
      : log_(log), inner_(std::move(inner)), name_(std::move(name)) {}

  void enqueue(Stream& stream, const Collective& call) override {
    const int64_t number = log_.add(name_, call);
    const auto on_reaching_here = [&](State state) {
      stream.notify(stream.record(), [&log = log_, number, state](const std::exception_ptr& error) {
        log.advance(number, error ? State::failed : state);
      });
    };
    on_reaching_here(State::running);
    inner_->enqueue(stream, call);
    on_reaching_here(State::done);
  }

  void abort() override { inner_->abort(); }

 private:
  CallLog& log_;
  const std::unique_ptr<Group> inner_;
  const std::string name_;
};

std::unique_ptr<Group> CallLog::watch(std::unique_ptr<Group> group, std::string name) {
  return std::make_unique<WatchedGroup>(*this, std::move(group), std::move(name));
}

int64_t CallLog::add(const std::string& group, const Collective& call) {
  const std::lock_guard lock(mutex_);
  entries_.push_back({group, call});
  return dropped_ + std::ssize(entries_) - 1;
}

void CallLog::advance(int64_t number, State state) {
  const std::lock_guard lock(mutex_);
  entries_.at(number - dropped_).state = state;
  const auto is_done = [](const Entry& entry) { return entry.state == State::done; };
  for (; std::ssize(entries_) > done_calls_shown &&
         std::all_of(entries_.begin(), entries_.begin() + done_calls_shown + 1, is_done);
       ++dropped_)
    entries_.pop_front();
}

control::Pulse CallLog::take_pulse() {
  constexpr std::array state_names{"queued", "running", "done", "failed"};
  const std::lock_guard lock(mutex_);
  control::Pulse pulse;
  int64_t number = dropped_;
  for (Entry& entry : entries_) {
    ++number;
    const bool running = entry.state == State::running;
    if (running) pulse.seconds_waited = std::max(pulse.seconds_waited, Metronome::seconds_in(entry.beats++));
    if (!running && pulse.calls.size() >= calls_shown) continue;
    pulse.calls.push_back(fmt::format("call {}, {} group, {}: {}", number, entry.group, describe(entry.call),
                                      state_names[static_cast<size_t>(entry.state)]));
  }
  return pulse;
}

}  // namespace troupe
