// The sockets on which a service takes requests, with the one thread that may touch them.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace troupe {

// Where a request came from, and so where its reply goes.
struct Caller {
  std::optional<std::string> key_name;  // Only a TCP client has one.
  std::string connection;
  bool has_delimiter = false;
  std::shared_ptr<const std::atomic<bool>> has_left;   // Turns true when the connection closes.
  std::shared_ptr<std::atomic<int64_t>> unread_bytes;  // Of the replies that wait for this connection.
  int64_t request_bytes = 0;
};

// A request's bytes, where they were received. Copying large ones would delay every other request.
struct RequestFrame {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

struct TcpAccess {
  std::string endpoint;
  std::string secret_key;
  std::map<std::string, std::string> names;  // Of the clients to admit, by public key.
};

class RequestSockets {
 public:
  static constexpr int64_t usual_frame_bytes = 4 << 20;

  // While this many requests or bytes await their replies, further ones stay in their connections.
  static constexpr int64_t most_unanswered = 1024;
  static constexpr int64_t most_unanswered_bytes = 512 << 20;

  // Called on the sockets' thread, so it should only pass the request on. `frame` is empty for a request of
  // several frames. It must not throw, and each call needs exactly one reply.
  using Receiver = std::function<void(Caller caller, std::optional<RequestFrame> frame)>;

  // Throws InputError if an endpoint cannot be bound. Requests wait until start(). A frame of more than
  // `frame_bytes` ends its connection.
  static std::unique_ptr<RequestSockets> bind(const std::string& local_endpoint,
                                              const std::optional<TcpAccess>& tcp,
                                              int64_t frame_bytes = usual_frame_bytes);

  virtual ~RequestSockets() = default;

  // With the port that a wildcard became. Empty without TCP.
  virtual const std::string& tcp_endpoint() const = 0;

  virtual void start(Receiver receiver) = 0;

  // Sends the replies given so far. The receiver is not called again, and later replies are dropped.
  virtual void stop() = 0;

  // Never blocks, and any thread may call it.
  virtual void reply(const Caller& caller, std::string frame) = 0;
};

}  // namespace troupe
