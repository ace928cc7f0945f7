// A ZeroMQ socket between a supervisor and its ranks, with the one thread that may touch it.
#pragma once

#include <functional>
#include <memory>
#include <string>

namespace troupe {

class Channel {
 public:
  // Called on the channel's thread, so it should only pass the frame on. It must not throw.
  using Receiver = std::function<void(int64_t rank, std::string frame)>;

  // The supervisor's end, and a rank's end. Both throw RunError.
  static std::unique_ptr<Channel> listen(const std::string& endpoint, Receiver receiver);
  static std::unique_ptr<Channel> connect(const std::string& endpoint, int64_t rank, Receiver receiver);

  // Frames that have not left yet are dropped.
  virtual ~Channel() = default;

  // Never blocks, and any thread may call it. `rank` is the one at the rank's end, whichever end sends.
  virtual void send(int64_t rank, const std::string& frame) = 0;
};

}  // namespace troupe
