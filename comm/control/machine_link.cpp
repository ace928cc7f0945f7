#include "comm/control/machine_link.hpp"

namespace troupe {

MachineLink::MachineLink(int64_t machine, const std::string& endpoint, const ChannelKeys& keys,
                         Listener listener)
    : listener_(std::move(listener)) {
  const auto receiver = [this](int64_t peer, std::string frame) { receive(peer, std::move(frame)); };
  if (machine != 0) silent_beats_[machine] = 0;
  channel_ = machine == 0 ? Channel::listen(endpoint, receiver, keys)
                          : Channel::connect(endpoint, machine, receiver, keys);
  metronome_.emplace([this] { beat(); });
}

void MachineLink::receive(int64_t machine, std::string frame) {
  const std::lock_guard lock(mutex_);
  silent_beats_[machine] = 0;
  if (!frame.empty()) listener_.on_frame(machine, std::move(frame));
}

void MachineLink::beat() {
  const std::lock_guard lock(mutex_);
  for (auto& [machine, beats] : silent_beats_) {
    channel_->send(machine, "");
    if (++beats == most_silent_beats) listener_.on_silence(machine);
  }
}

}  // namespace troupe
