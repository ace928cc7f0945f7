// Owns the batch group, the copy stream and the batch buffers. It gives every member of the group the
// leader's bytes, verifies them, and puts them on the device.
#pragma once

#include "actors/rank/directory.hpp"
#include "actors/rank/lane.hpp"

namespace troupe {

class Broadcaster {
 public:
  // The batch group and its stream. Both are null for a group of one.
  struct Link {
    Group* group = nullptr;
    Stream* stream = nullptr;
  };

  Broadcaster(BatchLayout layout, Axis sequence, Link link, Device& device, Stream& copy_stream,
              const Directory& directory);

  void on(const message::Round& round);
  void on(const message::FilledBlock& filled);
  void on(const message::BlockShared& shared);
  void on(const message::BlockCopied& copied);
  void on(message::BatchDone done);

 private:
  void advance();
  void share(View block);
  void verify(View block) const;
  void deliver(View block, const message::BatchDone& done);

  const BatchLayout layout_;
  const Axis sequence_;
  const Link link_;
  Stream& copy_stream_;
  const Directory& directory_;
  std::vector<Buffer> memory_;

  Agenda to_receive_;  // Unused on the leader, whose loader sets the pace.
  Agenda to_deliver_;
  std::deque<View> empty_blocks_;
  std::deque<View> shared_blocks_;
  std::deque<message::BatchDone> free_buffers_;
};

}  // namespace troupe
