// A rank's recent collectives and how far each has come, for the watchdog.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <string>

#include "comm/control/rank_protocol.hpp"
#include "comm/group.hpp"

namespace troupe {

class CallLog {
 public:
  // Wraps a group so that its calls are logged here. The log must outlive the group and its stream.
  std::unique_ptr<Group> watch(std::unique_ptr<Group> group, std::string name);

  // To be called once in each beat of a Metronome, by which it measures time.
  control::Pulse take_pulse();

 private:
  class WatchedGroup;

  enum class State { queued, running, done, failed };

  struct Entry {
    std::string group;
    Collective call;
    State state = State::queued;
    int64_t beats = 0;  // While running.
  };

  int64_t add(const std::string& group, const Collective& call);
  void advance(int64_t number, State state);

  std::mutex mutex_;
  std::deque<Entry> entries_;  // From a few before the oldest that is not done.
  int64_t dropped_ = 0;
};

}  // namespace troupe
