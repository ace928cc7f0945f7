// A ZeroMQ socket between a supervisor and its numbered peers, with the one thread that may touch it.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace troupe {

// With these, frames are encrypted, and only a peer that has both keys is admitted.
struct ChannelKeys {
  using Secret = std::array<uint8_t, 32>;

  Secret listener{};
  Secret peer{};
};

class Channel {
 public:
  // Called on the channel's thread, so it should only pass the frame on. It must not throw.
  using Receiver = std::function<void(int64_t peer, std::string frame)>;

  // Likewise, when a frame is sent to a peer whose connection has closed.
  using OnUnreachable = std::function<void(int64_t peer)>;

  // listen() makes the supervisor's end, and connect() a peer's. Each throws RunError.
  static std::unique_ptr<Channel> listen(const std::string& endpoint, Receiver receiver,
                                         const std::optional<ChannelKeys>& keys = {},
                                         OnUnreachable on_unreachable = {});
  static std::unique_ptr<Channel> connect(const std::string& endpoint, int64_t peer, Receiver receiver,
                                          const std::optional<ChannelKeys>& keys = {});

  // With keys, unsent frames get a moment to leave. Without keys they are dropped.
  virtual ~Channel() = default;

  // Where it listens, with the port that a wildcard became.
  virtual const std::string& endpoint() const = 0;

  // Never blocks, and any thread may call it. `peer` is always the peer's number, whichever end sends.
  virtual void send(int64_t peer, const std::string& frame) = 0;
};

}  // namespace troupe
