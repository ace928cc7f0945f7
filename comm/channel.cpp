#include "comm/channel.hpp"

#include <charconv>
#include <limits>
#include <mutex>
#include <thread>
#include <zmq.hpp>
#include <zmq_addon.hpp>

#include "core/error.hpp"

namespace troupe {
namespace {

constexpr int parting_milliseconds = 2000;

// Both keys in Z85, as ZeroMQ's options take them.
struct KeyPair {
  explicit KeyPair(const ChannelKeys::Secret& bytes) {
    std::array<char, 41> text{};
    secret = zmq_z85_encode(text.data(), bytes.data(), bytes.size());
    if (zmq_curve_public(text.data(), secret.c_str()) != 0) throw zmq::error_t();
    shown = text.data();
  }

  std::string secret;
  std::string shown;
};

// A ROUTER that listens, or a DEALER that connects and is named after its number. Senders reach the socket's
// thread through a pair of in-process sockets.
class ZeroMqChannel final : public Channel {
 public:
  ZeroMqChannel(const std::string& endpoint, std::optional<int64_t> peer, Receiver receiver,
                const std::optional<ChannelKeys>& keys)
      : peer_(peer),
        receiver_(std::move(receiver)),
        outside_(open(peer ? zmq::socket_type::dealer : zmq::socket_type::router)),
        gate_(open(zmq::socket_type::rep)),
        outbox_reader_(open(zmq::socket_type::pair)),
        outbox_writer_(open(zmq::socket_type::pair)) {
    outbox_reader_.bind("inproc://outbox");
    outbox_writer_.connect("inproc://outbox");
    if (keys) secure(*keys);
    if (peer) {
      outside_.set(zmq::sockopt::routing_id, std::to_string(*peer));
      outside_.connect(endpoint);
    } else {
      outside_.bind(endpoint);
    }
    endpoint_ = outside_.get(zmq::sockopt::last_endpoint);
    thread_ = std::thread([this] { pump(); });
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): only with no memory for an empty message.
  ~ZeroMqChannel() override {
    post({});
    thread_.join();
  }

  const std::string& endpoint() const override { return endpoint_; }

  void send(int64_t peer, const std::string& frame) override {
    zmq::multipart_t frames(frame);
    frames.pushstr(std::to_string(peer));
    post(std::move(frames));
  }

 private:
  zmq::socket_t open(zmq::socket_type type) {
    zmq::socket_t socket(context_, type);
    socket.set(zmq::sockopt::linger, 0);
    // At its high-water mark a ROUTER would drop frames, and the others would block.
    socket.set(zmq::sockopt::sndhwm, 0);
    return socket;
  }

  void secure(const ChannelKeys& keys) {
    const KeyPair listener(keys.listener);
    const KeyPair peer(keys.peer);
    outside_.set(zmq::sockopt::linger, parting_milliseconds);
    if (peer_) {
      outside_.set(zmq::sockopt::curve_serverkey, listener.shown);
      outside_.set(zmq::sockopt::curve_publickey, peer.shown);
      outside_.set(zmq::sockopt::curve_secretkey, peer.secret);
      // A new connection would hide that frames were lost with the old one. Turning it off altogether would
      // drop the frames that came just before the end.
      outside_.set(zmq::sockopt::reconnect_ivl, std::numeric_limits<int>::max() / 4);
      return;
    }
    admitted_key_.resize(keys.peer.size());
    zmq_z85_decode(reinterpret_cast<uint8_t*>(admitted_key_.data()), peer.shown.c_str());
    gate_.bind("inproc://zeromq.zap.01");
    outside_.set(zmq::sockopt::curve_server, true);
    outside_.set(zmq::sockopt::curve_secretkey, listener.secret);
  }

  // Each message ends in an empty frame, which alone ends the thread.
  void post(zmq::multipart_t frames) {
    frames.addstr("");
    const std::lock_guard lock(writer_mutex_);
    frames.send(outbox_writer_);
  }

  void pump() {
    for (bool open = true; open;) {
      try {
        std::array<zmq::pollitem_t, 3> items{{{outside_.handle(), 0, ZMQ_POLLIN, 0},
                                              {gate_.handle(), 0, ZMQ_POLLIN, 0},
                                              {outbox_reader_.handle(), 0, ZMQ_POLLIN, 0}}};
        zmq::poll(items);
        if (items[0].revents != 0) deliver(zmq::multipart_t(outside_));
        if (items[1].revents != 0) judge(zmq::multipart_t(gate_));
        if (items[2].revents != 0) open = forward(zmq::multipart_t(outbox_reader_));
      } catch (const zmq::error_t& error) {
        TROUPE_ASSERT(error.num() == EINTR);
      }
    }
  }

  bool forward(zmq::multipart_t frames) {
    frames.remove();
    if (frames.empty()) return false;
    if (peer_) frames.pop();
    // Only a connection that has ended can refuse a frame.
    frames.send(outside_, ZMQ_DONTWAIT);
    return true;
  }

  // Answers a request of ZeroMQ's authentication protocol, whose last frame is the key that a peer proved.
  void judge(const zmq::multipart_t& request) {
    const bool admitted = request[request.size() - 1].to_string_view() == admitted_key_;
    zmq::multipart_t reply;
    for (const std::string& frame :
         std::array<std::string, 6>{"1.0", request[1].to_string(), admitted ? "200" : "400"})
      reply.addstr(frame);
    reply.send(gate_);
  }

  void deliver(const zmq::multipart_t& frames) {
    if (frames.size() != (peer_ ? 1U : 2U)) return;
    int64_t peer = peer_.value_or(0);
    const std::string_view sender = frames[0].to_string_view();
    if (!peer_ && std::from_chars(sender.begin(), sender.end(), peer).ec != std::errc()) return;
    receiver_(peer, frames[frames.size() - 1].to_string());
  }

  const std::optional<int64_t> peer_;
  const Receiver receiver_;
  std::string endpoint_;
  std::string admitted_key_;
  zmq::context_t context_;
  zmq::socket_t outside_;
  zmq::socket_t gate_;
  zmq::socket_t outbox_reader_;
  std::mutex writer_mutex_;
  zmq::socket_t outbox_writer_;
  std::thread thread_;
};

std::unique_ptr<Channel> open_channel(const std::string& endpoint, std::optional<int64_t> peer,
                                      Channel::Receiver receiver, const std::optional<ChannelKeys>& keys) {
  try {
    return std::make_unique<ZeroMqChannel>(endpoint, peer, std::move(receiver), keys);
  } catch (const zmq::error_t& error) {
    throw RunError("cannot open the control socket {}: {}", endpoint, error.what());
  }
}

}  // namespace

std::unique_ptr<Channel> Channel::listen(const std::string& endpoint, Receiver receiver,
                                         const std::optional<ChannelKeys>& keys) {
  return open_channel(endpoint, std::nullopt, std::move(receiver), keys);
}

std::unique_ptr<Channel> Channel::connect(const std::string& endpoint, int64_t peer, Receiver receiver,
                                          const std::optional<ChannelKeys>& keys) {
  return open_channel(endpoint, peer, std::move(receiver), keys);
}

}  // namespace troupe
