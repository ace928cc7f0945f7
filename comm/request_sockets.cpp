#include "comm/request_sockets.hpp"

#include <mutex>
#include <thread>
#include <zmq.hpp>
#include <zmq_addon.hpp>

#include "core/error.hpp"

namespace troupe {
namespace {

constexpr int parting_milliseconds = 200;
constexpr int unread_requests = 64;  // Of one connection.
constexpr int unread_replies = 1000;

// Replies reach the sockets' thread through a pair of in-process sockets, led by a frame that says which way
// they go on.
class ZeroMqSockets final : public RequestSockets {
 public:
  ZeroMqSockets(const std::string& local_endpoint, const std::optional<TcpAccess>& tcp) {
    for (zmq::socket_t* socket : {&gate_, &outbox_reader_, &outbox_writer_}) {
      socket->set(zmq::sockopt::linger, 0);
      socket->set(zmq::sockopt::sndhwm, 0);
    }
    outbox_reader_.bind("inproc://outbox");
    outbox_writer_.connect("inproc://outbox");
    if (tcp) {
      // CURVE alone would admit any key.
      names_ = tcp->names;
      gate_.bind("inproc://zeromq.zap.01");
      remote_.set(zmq::sockopt::curve_server, true);
      remote_.set(zmq::sockopt::curve_secretkey, tcp->secret_key);
      remote_.set(zmq::sockopt::ipv6, tcp->endpoint.starts_with("tcp://["));
      remote_.set(zmq::sockopt::tcp_keepalive, 1);
      listen(remote_, tcp->endpoint);
      tcp_endpoint_ = remote_.get(zmq::sockopt::last_endpoint);
    }
    listen(local_, local_endpoint);
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): only with no memory for an empty message.
  ~ZeroMqSockets() override { ZeroMqSockets::stop(); }

  const std::string& tcp_endpoint() const override { return tcp_endpoint_; }

  void start(Receiver receiver) override {
    receiver_ = std::move(receiver);
    thread_ = std::thread([this] { pump(); });
  }

  void stop() override {
    if (!thread_.joinable()) return;
    post(zmq::multipart_t(std::string("stop")));
    thread_.join();
  }

  void reply(const Caller& caller, const std::string& frame) override {
    zmq::multipart_t frames(std::string(caller.key_name ? "remote" : "local"));
    frames.addstr(caller.connection);
    if (caller.has_delimiter) frames.addstr("");
    frames.addstr(frame);
    post(std::move(frames));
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

  void post(zmq::multipart_t frames) {
    const std::lock_guard lock(writer_mutex_);
    frames.send(outbox_writer_);
  }

  void pump() {
    for (bool open = true; open;) {
      try {
        const short wanted = unanswered_ < most_unanswered ? ZMQ_POLLIN : 0;
        std::array<zmq::pollitem_t, 4> items{{{outbox_reader_.handle(), 0, ZMQ_POLLIN, 0},
                                              {gate_.handle(), 0, ZMQ_POLLIN, 0},
                                              {local_.handle(), 0, wanted, 0},
                                              {remote_.handle(), 0, wanted, 0}}};
        zmq::poll(items);
        if (items[0].revents != 0) open = forward(zmq::multipart_t(outbox_reader_));
        if (items[1].revents != 0) judge(zmq::multipart_t(gate_));
        if (items[2].revents != 0) deliver(local_);
        if (items[3].revents != 0) deliver(remote_);
      } catch (const zmq::error_t& error) {
        TROUPE_ASSERT(error.num() == EINTR);
      }
    }
  }

  // A ROUTER drops what its peer has no room for, or is no longer there for.
  bool forward(zmq::multipart_t frames) {
    const std::string way = frames.popstr();
    if (way == "stop") return false;
    --unanswered_;
    frames.send(way == "remote" ? remote_ : local_, ZMQ_DONTWAIT);
    return true;
  }

  // Answers a request of ZeroMQ's authentication protocol, whose last frame is the key that a peer proved.
  void judge(const zmq::multipart_t& request) {
    const zmq::message_t& key = request[request.size() - 1];
    std::array<char, 41> text{};
    if (key.size() == 32) zmq_z85_encode(text.data(), key.data<uint8_t>(), key.size());
    const auto name = names_.find(text.data());
    const bool admitted = name != names_.end();
    zmq::multipart_t verdict;
    for (const std::string& frame : std::array<std::string, 6>{
             "1.0", request[1].to_string(), admitted ? "200" : "400", "", admitted ? name->second : ""})
      verdict.addstr(frame);
    verdict.send(gate_);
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
  std::map<std::string, std::string> names_;
  std::string tcp_endpoint_;
  int64_t unanswered_ = 0;
  zmq::context_t context_;
  zmq::socket_t local_{context_, zmq::socket_type::router};
  zmq::socket_t remote_{context_, zmq::socket_type::router};
  zmq::socket_t gate_{context_, zmq::socket_type::rep};
  zmq::socket_t outbox_reader_{context_, zmq::socket_type::pair};
  std::mutex writer_mutex_;
  zmq::socket_t outbox_writer_{context_, zmq::socket_type::pair};
  std::thread thread_;
};

}  // namespace

std::unique_ptr<RequestSockets> RequestSockets::bind(const std::string& local_endpoint,
                                                     const std::optional<TcpAccess>& tcp) {
  return std::make_unique<ZeroMqSockets>(local_endpoint, tcp);
}

}  // namespace troupe
