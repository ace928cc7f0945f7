// A channel between machines, which notices when one of them falls silent.
#pragma once

#include <map>
#include <mutex>

#include "comm/control/channel.hpp"
#include "core/metronome.hpp"

namespace troupe {

class MachineLink {
 public:
  static constexpr int64_t most_silent_beats = 40;

  // Both are called on the link's threads, and should only pass a message on.
  struct Listener {
    Channel::Receiver on_frame;
    std::function<void(int64_t machine)> on_silence;
  };

  // Machine 0 listens, and watches each other machine from its first frame on. The others connect, and watch
  // at once. Throws RunError.
  MachineLink(int64_t machine, const std::string& endpoint, const ChannelKeys& keys, Listener listener);

  const std::string& endpoint() const { return channel_->endpoint(); }

  // As in Channel. The frame must not be empty.
  void send(int64_t machine, const std::string& frame) { channel_->send(machine, frame); }

 private:
  void receive(int64_t machine, std::string frame);
  void beat();

  const Listener listener_;
  std::mutex mutex_;
  std::map<int64_t, int64_t> silent_beats_;
  std::unique_ptr<Channel> channel_;
  std::optional<Metronome> metronome_;
};

}  // namespace troupe
