#include "comm/control/request_sockets.hpp"

#include <cstring>
#include <utility>

#include "comm/control/socket_thread.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

constexpr int last_reply_milliseconds = 200;
constexpr int unread_requests = 64;  // Of one connection.
constexpr int unread_replies = 1000;

// Learns from a socket's monitor when its connections close. A ROUTER itself tells only by dropping a reply.
class Departures {
 public:
  Departures(SocketThread& thread, zmq::socket_t& socket, const char* endpoint)
      : socket_(socket), monitor_(thread.open(zmq::socket_type::pair)) {
    zmq_socket_monitor(socket.handle(), endpoint, ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED);
    // A monitor that is full would block all of ZeroMQ's traffic.
    monitor_.set(zmq::sockopt::rcvhwm, 0);
    monitor_.connect(endpoint);
  }
  Departures(const Departures&) = delete;
  Departures& operator=(const Departures&) = delete;
  ~Departures() { zmq_socket_monitor(socket_.handle(), nullptr, 0); }

  zmq::socket_t& monitor() { return monitor_; }

  // An event is a 16-bit kind and a 32-bit descriptor.
  void catch_up() {
    for (zmq::multipart_t event; event.recv(monitor_, ZMQ_DONTWAIT);) {
      uint16_t kind = 0;
      int32_t descriptor = 0;
      std::memcpy(&kind, event[0].data(), sizeof kind);
      std::memcpy(&descriptor, event[0].data<char>() + sizeof kind, sizeof descriptor);
      if (const auto closed = open_.extract(descriptor)) *closed.mapped().has_left = true;
      if (kind == ZMQ_EVENT_ACCEPTED) open_[descriptor];
    }
  }

  // A request may be read after its connection has closed, and another has taken the descriptor.
  std::shared_ptr<const std::atomic<bool>> flag_for(zmq::message_t& frame, const std::string& connection) {
    catch_up();
    const auto found = open_.find(zmq_msg_get(frame.handle(), ZMQ_SRCFD));
    if (found == open_.end()) return std::make_shared<std::atomic<bool>>(true);
    if (found->second.name != connection) {
      *found->second.has_left = true;
      found->second = {connection};
    }
    return found->second.has_left;
  }

 private:
  struct Connection {
    std::string name;
    std::shared_ptr<std::atomic<bool>> has_left = std::make_shared<std::atomic<bool>>(false);
  };

  zmq::socket_t& socket_;
  zmq::socket_t monitor_;
  std::map<int, Connection> open_;  // By descriptor.
};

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
    thread_.start(
        {.sockets = {&local_, &remote_, &local_departures_.monitor(), &remote_departures_.monitor()},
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
    socket.set(zmq::sockopt::linger, last_reply_milliseconds);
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
    if (&socket == &local_departures_.monitor()) return local_departures_.catch_up();
    if (&socket == &remote_departures_.monitor()) return remote_departures_.catch_up();
    zmq::multipart_t frames;
    if (!frames.recv(socket, ZMQ_DONTWAIT) || frames.size() < 2) return;
    Caller caller{.connection = frames.popstr(), .has_delimiter = frames.size() > 1 && frames[0].empty()};
    if (&socket == &remote_) {
      const char* name = zmq_msg_gets(frames[frames.size() - 1].handle(), "User-Id");
      if (name == nullptr) return;
      caller.key_name = name;
    }
    caller.has_left = (&socket == &remote_ ? remote_departures_ : local_departures_)
                          .flag_for(frames[frames.size() - 1], caller.connection);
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
  Departures local_departures_{thread_, local_, "inproc://local-monitor"};
  Departures remote_departures_{thread_, remote_, "inproc://remote-monitor"};
};

}  // namespace

std::unique_ptr<RequestSockets> RequestSockets::bind(const std::string& local_endpoint,
                                                     const std::optional<TcpAccess>& tcp) {
  return std::make_unique<ZeroMqSockets>(local_endpoint, tcp);
}

}  // namespace troupe
