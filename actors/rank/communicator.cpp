#include "actors/rank/communicator.hpp"

#include "core/error.hpp"

namespace troupe {

void Communicator::on(message::CollectiveRequest request) {
  const Ticket ticket = request.ticket;
  TROUPE_ASSERT(ticket >= turn_ && !requests_.contains(ticket));
  requests_.emplace(ticket, std::move(request));
  advance();
}

void Communicator::on(message::Turn turn) {
  // Turns from different communicators may overtake each other.
  turn_ = std::max(turn_, turn.ticket);
  advance();
}

void Communicator::advance() {
  const Ticket first = turn_;
  for (; const auto request = requests_.extract(turn_); ++turn_) {
    stream_.wait_all(request.mapped().fences);
    group_.enqueue(stream_, request.mapped().call);
    reply(request.mapped());
  }
  if (turn_ == first) return;
  for (const auto& [id, address] : directory_.communicators) {
    if (id != id_) address.send(message::Turn{turn_});
  }
}

void Communicator::reply(const message::CollectiveRequest& request) {
  const message::CollectiveEnqueued enqueued{request.ticket, {stream_.record()}};
  switch (request.requester) {
    case message::Requester::compute: return directory_.compute.send(enqueued);
    case message::Requester::shard_owner: return directory_.shard_owner.send(enqueued);
    case message::Requester::optimizer: return directory_.optimizer.send(enqueued);
    case message::Requester::hooks: return directory_.hook_runner.send(enqueued);
    case message::Requester::adapter_owner: return directory_.adapter_owner.send(enqueued);
  }
}

}  // namespace troupe
