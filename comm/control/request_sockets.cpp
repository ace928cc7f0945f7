#include "comm/control/request_sockets.hpp"

#include <cstring>
#include <utility>

#include "comm/control/socket_thread.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

constexpr int last_reply_milliseconds = 200;
constexpr int64_t unread_request_bytes = 256 << 20;  // Of one connection.
constexpr int unread_replies = 1000;

// A reply's bytes, which count against its connection until ZeroMQ has sent or dropped them.
struct CountedReply {
  static zmq::message_t message_of(std::string frame, std::shared_ptr<std::atomic<int64_t>> count) {
    auto* reply = new CountedReply{std::move(frame), std::move(count)};
    *reply->count += std::ssize(reply->frame);
    const auto release = [](void* /*data*/, void* hint) {
      const std::unique_ptr<CountedReply> sent(static_cast<CountedReply*>(hint));
      *sent->count -= std::ssize(sent->frame);
    };
    return {reply->frame.data(), reply->frame.size(), release, reply};
  }

  std::string frame;
  std::shared_ptr<std::atomic<int64_t>> count;
};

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
  void describe(Caller& caller, zmq::message_t& frame) {
    catch_up();
    const auto found = open_.find(zmq_msg_get(frame.handle(), ZMQ_SRCFD));
    if (found == open_.end()) {
      caller.has_left = std::make_shared<std::atomic<bool>>(true);
      caller.unread_bytes = std::make_shared<std::atomic<int64_t>>(0);
      return;
    }
    if (found->second.name != caller.connection) {
      *found->second.has_left = true;
      found->second = {caller.connection};
    }
    caller.has_left = found->second.has_left;
    caller.unread_bytes = found->second.unread_bytes;
  }

 private:
  struct Connection {
    std::string name;
    std::shared_ptr<std::atomic<bool>> has_left = std::make_shared<std::atomic<bool>>(false);
    std::shared_ptr<std::atomic<int64_t>> unread_bytes = std::make_shared<std::atomic<int64_t>>(0);
  };

  zmq::socket_t& socket_;
  zmq::socket_t monitor_;
  std::map<int, Connection> open_;  // By descriptor.
};

// A posted reply is led by the socket that it leaves by, and the size of its request.
class ZeroMqSockets final : public RequestSockets {
 public:
  ZeroMqSockets(const std::string& local_endpoint, const std::optional<TcpAccess>& tcp, int64_t frame_bytes) {
    if (tcp) {
      thread_.admit_only(remote_, tcp->secret_key, tcp->names);
      remote_.set(zmq::sockopt::ipv6, tcp->endpoint.starts_with("tcp://["));
      remote_.set(zmq::sockopt::tcp_keepalive, 1);
      listen(remote_, tcp->endpoint, frame_bytes);
      tcp_endpoint_ = remote_.get(zmq::sockopt::last_endpoint);
    }
    listen(local_, local_endpoint, frame_bytes);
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
         .has_room =
             [this] { return unanswered_ < most_unanswered && unanswered_bytes_ < most_unanswered_bytes; }});
  }

  void stop() override { thread_.stop(); }

  void reply(const Caller& caller, std::string frame) override {
    zmq::multipart_t frames(std::string(caller.key_name ? "remote" : "local"));
    frames.addtyp(caller.request_bytes);
    frames.addstr(caller.connection);
    if (caller.has_delimiter) frames.addstr("");
    frames.add(CountedReply::message_of(std::move(frame), caller.unread_bytes));
    thread_.post(std::move(frames));
  }

 private:
  static void listen(zmq::socket_t& socket, const std::string& endpoint, int64_t frame_bytes) {
    socket.set(zmq::sockopt::linger, last_reply_milliseconds);
    socket.set(zmq::sockopt::maxmsgsize, frame_bytes);
    socket.set(zmq::sockopt::rcvhwm, static_cast<int>(unread_request_bytes / frame_bytes));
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
    unanswered_bytes_ -= frames.poptyp<int64_t>();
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
    (&socket == &remote_ ? remote_departures_ : local_departures_)
        .describe(caller, frames[frames.size() - 1]);
    if (caller.has_delimiter) frames.pop();
    caller.request_bytes = frames.size() == 1 ? static_cast<int64_t>(frames[0].size()) : 0;
    ++unanswered_;
    unanswered_bytes_ += caller.request_bytes;
    if (frames.size() != 1) return receiver_(std::move(caller), std::nullopt);
    const auto frame = std::make_shared<const zmq::message_t>(frames.pop());
    receiver_(std::move(caller), RequestFrame{frame->to_string_view(), frame});
  }

  Receiver receiver_;
  std::string tcp_endpoint_;
  int64_t unanswered_ = 0;
  int64_t unanswered_bytes_ = 0;
  SocketThread thread_;
  zmq::socket_t local_ = thread_.open(zmq::socket_type::router);
  zmq::socket_t remote_ = thread_.open(zmq::socket_type::router);
  Departures local_departures_{thread_, local_, "inproc://local-monitor"};
  Departures remote_departures_{thread_, remote_, "inproc://remote-monitor"};
};

}  // namespace

std::unique_ptr<RequestSockets> RequestSockets::bind(const std::string& local_endpoint,
                                                     const std::optional<TcpAccess>& tcp,
                                                     int64_t frame_bytes) {
  return std::make_unique<ZeroMqSockets>(local_endpoint, tcp, frame_bytes);
}

}  // namespace troupe
