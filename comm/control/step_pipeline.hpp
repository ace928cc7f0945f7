// Carries a session's step requests to a service on one socket and thread, many at a time, and fetches their
// results. It sends a request again, with the same number, after `busy` or a lost connection.
#pragma once

#include <functional>

#include "comm/control/service_client.hpp"

namespace troupe {

// Any thread may call any member, but not from within a Settle.
class StepPipeline {
 public:
  // The calls of one model or sampler.
  struct Lane;

  // Is called once, on any thread, with the reply or with the result of the future that it names. A failure
  // is a map with `error`, whose code is the protocol's, no_answer or closed. It must not throw.
  using Settle = std::function<void(Json outcome)>;

  // A numbered lane gives its requests their `number`, and counts only those that the service took. So
  // whatever goes wrong before that leaves no gap.
  static std::shared_ptr<Lane> new_lane(bool is_numbered);

  StepPipeline(std::string endpoint, std::optional<ClientKeys> keys, std::chrono::milliseconds timeout);
  ~StepPipeline();

  // Blocks only while thousands of calls, or hundreds of megabytes, are pending.
  void send(std::shared_ptr<Lane> lane, const char* op, const Json& fields, Settle settle);

  // Sends heartbeats from now on.
  void keep_alive(const std::string& session);

  // Blocks until no call is pending.
  void drain();

  // Fails the pending calls, and all later ones.
  void close();

 private:
  class Carrier;
  std::unique_ptr<Carrier> carrier_;
};

}  // namespace troupe
