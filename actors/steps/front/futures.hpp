// The desk's futures: the calls that wait for a result, and the results that are kept.
#pragma once

#include <list>
#include <set>

#include "actors/steps/front/protocol.hpp"

namespace troupe::steps::front {

class Futures {
 public:
  using Answer = std::function<void(Reply)>;

  explicit Futures(const Limits& limits) : limits_(limits) {}

  void open(const std::string& id) { entries_[id]; }
  bool contains(const std::string& id) const { return entries_.contains(id); }
  void finish(const std::string& id, reply::Result result, Time now);
  void await(const std::string& id, std::chrono::milliseconds wait, Answer answer, Time now);

  // Forgets a session's futures. Their waiters get this result.
  void end_session(const std::string& session, const reply::Refusal& refusal);

  // Ends the waits that are over, and forgets old results.
  void expire(Time now);
  Time next_deadline() const { return waiters_.empty() ? Time::max() : waiters_.begin()->first.first; }

 private:
  using WaiterKey = std::pair<Time, int64_t>;  // A deadline, and a number that tells equal ones apart.

  struct Waiter {
    std::string future;
    Answer answer;
  };

  struct Kept {
    std::string future;
    Time since;
  };

  struct Entry {
    std::set<WaiterKey> waiters;
    std::shared_ptr<const reply::Result> result;
    int64_t bytes = 0;
    bool is_fetched = false;
    std::list<Kept>::iterator place;  // In fetched_ or unfetched_, once there is a result.
  };

  void mark_fetched(Entry& entry, Time now);
  void answer_waiter(WaiterKey key);
  void forget(const std::string& id);

  const Limits& limits_;
  std::map<std::string, Entry> entries_;
  std::list<Kept> fetched_;  // Both have the oldest first.
  std::list<Kept> unfetched_;
  int64_t bytes_ = 0;
  std::map<WaiterKey, Waiter> waiters_;
  std::map<std::string, int64_t> waiters_by_session_;
  int64_t last_waiter_ = 0;
};

}  // namespace troupe::steps::front
