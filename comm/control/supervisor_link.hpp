// A rank's end of the control channel. It is also the rank's way to the rendezvous.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "comm/control/channel.hpp"
#include "comm/control/rank_protocol.hpp"
#include "comm/rendezvous.hpp"

namespace troupe {

// The waiting calls have no deadline, since a rank dies with its supervisor. One thread at a time
// may wait for each kind of answer.
class SupervisorLink final : public Rendezvous {
 public:
  SupervisorLink(const std::string& endpoint, int64_t rank);

  // Any thread may report.
  void report(const control::Report& report);

  control::Assignment ask_for_assignment();
  // Returns once the supervisor knows, since a crash would lose a report that is still on its way.
  void announce(const control::Trying& trying);
  void await_dismissal();

  // The handler gets the orders that answer no call of this class, on the channel's thread.
  void on_steering(std::function<void(const control::Order&)> handler);

  void put(const std::string& key, const std::string& value) override;
  std::string get(const std::string& key) override;
  std::vector<std::string> get_all(const std::string& name, int64_t count) override;

 private:
  void receive(const std::string& frame);

  template <class Order>
  Order await();

  const int64_t rank_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<control::Order> orders_;
  std::function<void(const control::Order&)> on_steering_;
  std::unique_ptr<Channel> channel_;  // Last, so that its thread stops first.
};

}  // namespace troupe
