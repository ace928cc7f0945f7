// Owns one group and its stream. Each group has its own, so their collectives run at the same time.
//
// All ranks must enqueue in one order across all groups, and mailboxes give no order between actors. So a
// communicator enqueues only when it has both a request and that ticket's turn, and passes the turn on
// when the call is enqueued, not when it is done.
#pragma once

#include <map>

#include "actors/rank/directory.hpp"

namespace troupe {

class Communicator {
 public:
  Communicator(GroupId id, Group& group, Stream& stream, const Directory& directory)
      : id_(id), group_(group), stream_(stream), directory_(directory) {}

  void on(message::CollectiveRequest request);
  void on(message::Turn turn);

 private:
  void advance();
  void reply(const message::CollectiveRequest& request);

  const GroupId id_;
  Group& group_;
  Stream& stream_;
  const Directory& directory_;

  std::map<Ticket, message::CollectiveRequest> requests_;
  Ticket turn_ = 0;
};

}  // namespace troupe
