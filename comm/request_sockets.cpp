#include "comm/request_sockets.hpp"

#include <utility>

#include "comm/socket_thread.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

constexpr int parting_milliseconds = 200;
constexpr int unread_requests = 64;  // Of one connection.
constexpr int unread_replies = 1000;

// A posted reply is led by a frame that says which socket it leaves by.
class ZeroMqSockets final : public RequestSockets {
 public:
  ZeroMqSockets(const std::string& local_endpoint, const std::optional<TcpAccess>& tcp) {
    if (tcp) {
      thread_.admit_only(remote_, tcp->secret_key, tcp->names);
      remote_.set(zmq::sockopt::ipv6, tcp->endpoint.starts_with("tcp://["));
      remote_.set(zmq::sockopt::tcp_keepalive, 1);
      listen(remote_, tcp->endpoint);
      tcp_endpoint_ = remote_.get(zmq::sockopt::last_endpoint);
    }
    listen(local_, local_endpoint);
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): only with no memory for an empty message.
  ~ZeroMqSockets() override { thread_.stop(); }

  const std::string& tcp_endpoint() const override { return tcp_endpoint_; }

  void start(Receiver receiver) override {
    receiver_ = std::move(receiver);
    thread_.start({.sockets = {&local_, &remote_},
                   .read = [this](zmq::socket_t& socket) { deliver(socket); },
                   .send = [this](zmq::multipart_t frames) { forward(std::move(frames)); },
                   .has_room = [this] { return unanswered_ < most_unanswered; }});
  }

  void stop() override { thread_.stop(); }

  void reply(const Caller& caller, const std::string& frame) override {
    zmq::multipart_t frames(std::string(caller.key_name ? "remote" : "local"));
    frames.addstr(caller.connection);
    if (caller.has_delimiter) frames.addstr("");
    frames.addstr(frame);
    thread_.post(std::move(frames));
  }

 private:
  static void listen(zmq::socket_t& socket, const std::string& endpoint) {
    socket.set(zmq::sockopt::linger, parting_milliseconds);
    socket.set(zmq::sockopt::maxmsgsize, most_frame_bytes);
    socket.set(zmq::sockopt::rcvhwm, unread_requests);
    socket.set(zmq::sockopt::sndhwm, unread_replies);
    try {
      socket.bind(endpoint);
    } catch (const zmq::error_t& error) {
      throw InputError("cannot listen on {}: {}", endpoint, error.what());
    }
  }

  // A ROUTER drops what its peer has no room for, or is no longer there for.
  void forward(zmq::multipart_t frames) {
    const std::string way = frames.popstr();
    --unanswered_;
    frames.send(way == "remote" ? remote_ : local_, ZMQ_DONTWAIT);
  }

  void deliver(zmq::socket_t& socket) {
    zmq::multipart_t frames;
    if (!frames.recv(socket, ZMQ_DONTWAIT) || frames.size() < 2) return;
    Caller caller{.connection = frames.popstr(), .has_delimiter = frames.size() > 1 && frames[0].empty()};
    if (&socket == &remote_) {
      const char* name = zmq_msg_gets(frames[frames.size() - 1].handle(), "User-Id");
      if (name == nullptr) return;
      caller.key_name = name;
    }
    if (caller.has_delimiter) frames.pop();
    ++unanswered_;
    receiver_(std::move(caller), frames.size() == 1 ? std::optional(frames.popstr()) : std::nullopt);
  }

  Receiver receiver_;
  std::string tcp_endpoint_;
  int64_t unanswered_ = 0;
  SocketThread thread_;
  zmq::socket_t local_ = thread_.open(zmq::socket_type::router);
  zmq::socket_t remote_ = thread_.open(zmq::socket_type::router);
};

}  // namespace

std::unique_ptr<RequestSockets> RequestSockets::bind(const std::string& local_endpoint,
                                                     const std::optional<TcpAccess>& tcp) {
  return std::make_unique<ZeroMqSockets>(local_endpoint, tcp);
}

}  // namespace troupe
