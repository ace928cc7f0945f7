#include "comm/control/machine_link.hpp"

#include <random>

namespace troupe {
namespace {

constexpr int machine_bits = 20;

}  // namespace

int64_t MachineLink::new_peer(int64_t machine) {
  return (int64_t{std::random_device()()} + 1) << machine_bits | machine;
}

int64_t MachineLink::machine_of(int64_t peer) { return peer & ((1 << machine_bits) - 1); }

MachineLink::MachineLink(int64_t peer, const std::string& endpoint, const ChannelKeys& keys,
                         Listener listener)
    : listener_(std::move(listener)) {
  const auto receiver = [this](int64_t sender, std::string frame) { receive(sender, std::move(frame)); };
  if (peer != 0) peers_[peer] = {};
  channel_ = peer == 0
                 ? Channel::listen(endpoint, receiver, keys, [this](int64_t gone) { note_unreachable(gone); })
                 : Channel::connect(endpoint, peer, receiver, keys);
  metronome_.emplace([this] { beat(); });
}

void MachineLink::receive(int64_t peer, std::string frame) {
  const std::lock_guard lock(mutex_);
  peers_[peer] = {};
  if (!frame.empty()) listener_.on_frame(peer, std::move(frame));
}

// Its last frames may be unread, so it counts as gone only at the next beat.
void MachineLink::note_unreachable(int64_t peer) {
  const std::lock_guard lock(mutex_);
  if (const auto watched = peers_.find(peer); watched != peers_.end()) watched->second.hung_up = true;
}

void MachineLink::beat() {
  const std::lock_guard lock(mutex_);
  for (auto next = peers_.begin(); next != peers_.end();) {
    auto& [peer, watched] = *next;
    if (++watched.silent_beats < most_silent_beats && !watched.hung_up) {
      channel_->send(peer, "");
      ++next;
      continue;
    }
    listener_.on_silence(peer, watched.hung_up);
    next = peers_.erase(next);
  }
}

}  // namespace troupe
