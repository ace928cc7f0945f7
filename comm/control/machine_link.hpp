// A channel between machines, which notices when one of them is gone.
#pragma once

#include <map>
#include <mutex>

#include "comm/control/channel.hpp"
#include "core/metronome.hpp"

namespace troupe {

class MachineLink {
 public:
  static constexpr int64_t most_silent_beats = 40;

  // A peer's number tells a machine's process from one that took its place. Machine 0's is 0.
  static int64_t new_peer(int64_t machine);
  static int64_t machine_of(int64_t peer);

  // Both are called on the link's threads, and should only pass a message on.
  struct Listener {
    Channel::Receiver on_frame;
    std::function<void(int64_t peer, bool hung_up)> on_silence;
  };

  // Machine 0 listens, and watches each peer from its first frame on. The others connect, and watch at once.
  // Throws RunError.
  MachineLink(int64_t peer, const std::string& endpoint, const ChannelKeys& keys, Listener listener);

  const std::string& endpoint() const { return channel_->endpoint(); }

  // As in Channel. The frame must not be empty.
  void send(int64_t peer, const std::string& frame) { channel_->send(peer, frame); }

 private:
  struct Watched {
    int64_t silent_beats = 0;
    bool hung_up = false;
  };

  void receive(int64_t peer, std::string frame);
  void note_unreachable(int64_t peer);
  void beat();

  const Listener listener_;
  std::mutex mutex_;
  std::map<int64_t, Watched> peers_;
  std::unique_ptr<Channel> channel_;
  std::optional<Metronome> metronome_;
};

}  // namespace troupe
