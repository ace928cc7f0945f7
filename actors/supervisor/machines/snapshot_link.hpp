// Copies parts of snapshots straight from one machine to another, encrypted with the job's keys.
#pragma once

#include <stop_token>

#include "actors/supervisor/machines/snapshot_store.hpp"
#include "comm/control/channel.hpp"

namespace troupe {

// Answers other machines on a thread of its own.
class SnapshotServer {
 public:
  // Listens on any free port of this address. Throws RunError.
  SnapshotServer(SnapshotStore& store, const std::string& address, const ChannelKeys& keys);

  const std::string& endpoint() const { return channel_->endpoint(); }

 private:
  void answer(int64_t peer, const std::string& frame);

  SnapshotStore& store_;
  const std::unique_ptr<Channel> channel_;
};

// Blocks. Throws RunError if the other machine does not answer, this one lacks the memory, or it is stopped.
void fetch_snapshot(const machines::CopySnapshot& order, const ChannelKeys& keys, SnapshotStore& store,
                    const std::stop_token& stop);

}  // namespace troupe
