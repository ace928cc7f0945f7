#include "comm/control/channel.hpp"

#include <charconv>
#include <limits>
#include <utility>

#include "comm/control/socket_thread.hpp"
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

// A ROUTER that listens, or a DEALER that connects and is named after its number.
class ZeroMqChannel final : public Channel {
 public:
  ZeroMqChannel(const std::string& endpoint, std::optional<int64_t> peer, Receiver receiver,
                const std::optional<ChannelKeys>& keys, OnUnreachable on_unreachable)
      : peer_(peer),
        receiver_(std::move(receiver)),
        on_unreachable_(std::move(on_unreachable)),
        outside_(thread_.open(peer ? zmq::socket_type::dealer : zmq::socket_type::router)) {
    if (keys) secure(*keys);
    if (on_unreachable_) outside_.set(zmq::sockopt::router_mandatory, true);
    if (peer) {
      outside_.set(zmq::sockopt::routing_id, std::to_string(*peer));
      outside_.connect(endpoint);
    } else {
      outside_.bind(endpoint);
    }
    endpoint_ = outside_.get(zmq::sockopt::last_endpoint);
    thread_.start({.sockets = {&outside_},
                   .read = [this](zmq::socket_t& socket) { deliver(zmq::multipart_t(socket)); },
                   .send = [this](zmq::multipart_t frames) { forward(std::move(frames)); }});
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): only with no memory for an empty message.
  ~ZeroMqChannel() override { thread_.stop(); }

  const std::string& endpoint() const override { return endpoint_; }

  void send(int64_t peer, const std::string& frame) override {
    zmq::multipart_t frames(frame);
    frames.pushstr(std::to_string(peer));
    thread_.post(std::move(frames));
  }

 private:
  void secure(const ChannelKeys& keys) {
    const KeyPair listener(keys.listener);
    const KeyPair peer(keys.peer);
    outside_.set(zmq::sockopt::linger, parting_milliseconds);
    if (!peer_) return thread_.admit_only(outside_, listener.secret, {{peer.shown, ""}});
    outside_.set(zmq::sockopt::curve_serverkey, listener.shown);
    outside_.set(zmq::sockopt::curve_publickey, peer.shown);
    outside_.set(zmq::sockopt::curve_secretkey, peer.secret);
    // A new connection would hide that frames were lost with the old one. Turning it off altogether would
    // drop the frames that came just before the end.
    outside_.set(zmq::sockopt::reconnect_ivl, std::numeric_limits<int>::max() / 4);
  }

  void forward(zmq::multipart_t frames) {
    const int64_t peer = std::stoll(frames[0].to_string());
    if (peer_) frames.pop();
    // Only a connection that has ended can refuse a frame.
    try {
      frames.send(outside_, ZMQ_DONTWAIT);
    } catch (const zmq::error_t& error) {
      if (error.num() != EHOSTUNREACH) throw;
      on_unreachable_(peer);
    }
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
  const OnUnreachable on_unreachable_;
  std::string endpoint_;
  SocketThread thread_;
  zmq::socket_t outside_;
};

std::unique_ptr<Channel> open_channel(const std::string& endpoint, std::optional<int64_t> peer,
                                      Channel::Receiver receiver, const std::optional<ChannelKeys>& keys,
                                      Channel::OnUnreachable on_unreachable = {}) {
  try {
    return std::make_unique<ZeroMqChannel>(endpoint, peer, std::move(receiver), keys,
                                           std::move(on_unreachable));
  } catch (const zmq::error_t& error) {
    throw RunError("cannot open the control socket {}: {}", endpoint, error.what());
  }
}

}  // namespace

std::unique_ptr<Channel> Channel::listen(const std::string& endpoint, Receiver receiver,
                                         const std::optional<ChannelKeys>& keys,
                                         OnUnreachable on_unreachable) {
  return open_channel(endpoint, std::nullopt, std::move(receiver), keys, std::move(on_unreachable));
}

std::unique_ptr<Channel> Channel::connect(const std::string& endpoint, int64_t peer, Receiver receiver,
                                          const std::optional<ChannelKeys>& keys) {
  return open_channel(endpoint, peer, std::move(receiver), keys);
}

}  // namespace troupe
