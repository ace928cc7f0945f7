#include "comm/channel.hpp"

#include <array>
#include <charconv>
#include <mutex>
#include <optional>
#include <thread>
#include <zmq_addon.hpp>

#include "core/error.hpp"

namespace troupe {
namespace {

// A ROUTER that listens or a DEALER that connects, named after its rank. Senders reach the socket's thread
// through a pair of in-process sockets.
class ZeroMqChannel final : public Channel {
 public:
  ZeroMqChannel(const std::string& endpoint, std::optional<int64_t> rank, Receiver receiver)
      : rank_(rank),
        receiver_(std::move(receiver)),
        outside_(open(rank ? zmq::socket_type::dealer : zmq::socket_type::router)),
        outbox_reader_(open(zmq::socket_type::pair)),
        outbox_writer_(open(zmq::socket_type::pair)) {
    outbox_reader_.bind("inproc://outbox");
    outbox_writer_.connect("inproc://outbox");
    if (rank) {
      outside_.set(zmq::sockopt::routing_id, std::to_string(*rank));
      outside_.connect(endpoint);
    } else {
      outside_.bind(endpoint);
    }
    thread_ = std::thread([this] { pump(); });
  }

  ~ZeroMqChannel() override {
    context_.shutdown();
    thread_.join();
  }

  void send(int64_t rank, const std::string& frame) override {
    const std::lock_guard lock(writer_mutex_);
    if (!rank_) outbox_writer_.send(zmq::buffer(std::to_string(rank)), zmq::send_flags::sndmore);
    outbox_writer_.send(zmq::buffer(frame));
  }

 private:
  zmq::socket_t open(zmq::socket_type type) {
    zmq::socket_t socket(context_, type);
    socket.set(zmq::sockopt::linger, 0);
    // At its high-water mark a ROUTER would drop frames, and the others would block.
    socket.set(zmq::sockopt::sndhwm, 0);
    return socket;
  }

  void pump() {
    while (true) {
      try {
        std::array<zmq::pollitem_t, 2> items{
            {{outside_.handle(), 0, ZMQ_POLLIN, 0}, {outbox_reader_.handle(), 0, ZMQ_POLLIN, 0}}};
        zmq::poll(items);
        if (items[0].revents != 0) deliver(zmq::multipart_t(outside_));
        if (items[1].revents != 0) zmq::multipart_t(outbox_reader_).send(outside_);
      } catch (const zmq::error_t& error) {
        if (error.num() == ETERM) return;
        TROUPE_ASSERT(error.num() == EINTR);
      }
    }
  }

  void deliver(const zmq::multipart_t& frames) {
    if (frames.size() != (rank_ ? 1U : 2U)) return;
    int64_t rank = rank_.value_or(0);
    const std::string_view sender = frames[0].to_string_view();
    if (!rank_ && std::from_chars(sender.begin(), sender.end(), rank).ec != std::errc()) return;
    receiver_(rank, frames[frames.size() - 1].to_string());
  }

  const std::optional<int64_t> rank_;
  const Receiver receiver_;
  zmq::context_t context_;
  zmq::socket_t outside_;
  zmq::socket_t outbox_reader_;
  std::mutex writer_mutex_;
  zmq::socket_t outbox_writer_;
  std::thread thread_;
};

std::unique_ptr<Channel> open_channel(const std::string& endpoint, std::optional<int64_t> rank,
                                      Channel::Receiver receiver) {
  try {
    return std::make_unique<ZeroMqChannel>(endpoint, rank, std::move(receiver));
  } catch (const zmq::error_t& error) {
    throw RunError("cannot open the control socket {}: {}", endpoint, error.what());
  }
}

}  // namespace

std::unique_ptr<Channel> Channel::listen(const std::string& endpoint, Receiver receiver) {
  return open_channel(endpoint, std::nullopt, std::move(receiver));
}

std::unique_ptr<Channel> Channel::connect(const std::string& endpoint, int64_t rank, Receiver receiver) {
  return open_channel(endpoint, rank, std::move(receiver));
}

}  // namespace troupe
