// The one thread that may touch some ZeroMQ sockets. It reads them, sends what other threads post, and
// decides which peers to admit. Only sources include this, as it is slow to compile.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>
#include <zmq.hpp>
#include <zmq_addon.hpp>

namespace troupe {

// It must outlive its sockets, and be stopped before they close. Its calls may throw zmq::error_t.
class SocketThread {
 public:
  // The functions run on the thread.
  struct Duties {
    std::vector<zmq::socket_t*> sockets;
    std::function<void(zmq::socket_t&)> read;    // The socket has a message.
    std::function<void(zmq::multipart_t)> send;  // Gets what was posted.
    std::function<bool()> has_room;              // If given, messages are left unread while it says no.
  };

  SocketThread();

  // The socket neither lingers nor limits what waits to leave.
  zmq::socket_t open(zmq::socket_type type);

  // For one socket, before it binds. Keys are in Z85. A peer's messages carry its name as "User-Id".
  void admit_only(zmq::socket_t& socket, const std::string& secret_key,
                  std::map<std::string, std::string> names_by_key);

  void start(Duties duties);

  // Never blocks, and any thread may call it. There must be at least one frame.
  void post(zmq::multipart_t frames);

  // Returns once all that was posted before has been passed on. Does nothing if the thread is not running.
  void stop();

 private:
  void run();
  bool take_turn();
  void judge(const zmq::multipart_t& request);

  zmq::context_t context_;
  zmq::socket_t gate_;
  std::map<std::string, std::string> names_by_key_;
  zmq::socket_t outbox_reader_;
  std::mutex writer_mutex_;
  zmq::socket_t outbox_writer_;
  Duties duties_;
  std::thread thread_;
};

}  // namespace troupe
