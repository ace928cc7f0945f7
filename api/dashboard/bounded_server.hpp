// cpp-httplib's server, with the limits that it lacks: on the size of a request's head, on the time that it
// takes to arrive, and on open connections, which share the service's descriptors. Each gets one request.
#pragma once

#include <httplib.h>

#include <atomic>
#include <chrono>

namespace troupe::dashboard {

class BoundedServer final : public httplib::Server {
 public:
  BoundedServer();
  // Listening must have ended.
  ~BoundedServer() override;

 private:
  using Deadline = std::chrono::steady_clock::time_point;

  // Only admits or refuses the connection, and never waits.
  bool process_and_close_socket(socket_t socket) override;

  void serve(socket_t socket, Deadline deadline);
  // Returns whether the whole head has arrived, and leaves it unread. Otherwise it answers for the library.
  bool await_head(socket_t socket, Deadline deadline) const;

  std::atomic<int> connections_ = 0;
  httplib::ThreadPool workers_;
};

}  // namespace troupe::dashboard
