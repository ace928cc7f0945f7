// One launch of the stand-in's NCCL, as it runs on a GPU's thread.
//
// It first meets the other members. A GPU meets for one call at a time, in the order of launch, so orders
// that could deadlock always do, and are then reported. Data moves afterwards, beside that of other calls.
// Every member must take part in a group of sends and receives.
#pragma once

#include <atomic>

#include "core/view.hpp"
#include "tests/standin/libraries/board.hpp"

namespace troupe::standin {

// One rank's side of a communicator.
struct Member {
  explicit Member(const ncclUniqueId& id) : board(id) {}

  Board board;
  std::string name;
  int rank = 0;
  int size = 0;
  int gpu = 0;
  bool implicit_order = false;
  std::optional<BrokenLink> broken_link;
  std::atomic<bool> aborted = false;
  int64_t calls = 0;   // Launched so far. The machine's lock guards it.
  int64_t rounds = 0;  // Finished so far. Only the GPU's thread touches it.
};

// One NCCL function call. A launch has several if they are grouped.
struct Transfer {
  enum class Kind { all_reduce, all_gather, reduce_scatter, broadcast, reduce, send, receive };

  Kind kind = Kind::all_reduce;
  const void* send = nullptr;
  void* receive = nullptr;
  int64_t count = 0;
  DType dtype = DType::f32;
  int root = 0;  // Or the peer.

  bool is_point_to_point() const { return kind >= Kind::send; }

  // The elements that a member reads and writes.
  View sent(const Member& member) const;
  View received(const Member& member) const;
};

class Launch;

// A GPU's communicators, and its unfinished calls in the order of launch. The machine's lock guards it.
struct Launches {
  static Launches& of(int gpu);

  std::vector<std::shared_ptr<Member>> members;
  std::list<std::shared_ptr<Launch>> calls;
};

class Launch {
 public:
  // Needs the machine's lock.
  Launch(std::shared_ptr<Member> member, std::vector<Transfer> transfers);

  const Member& member() const { return *member_; }

  // Needs the machine's lock released.
  Progress advance();

 private:
  enum class Stage { queued, arrived, posting, collecting };

  bool arrive();
  bool meet();
  void pair_up(const Seats& seats);
  void follow_trail(const Trail& trail);
  bool post();
  bool collect();
  void deliver(const Transfer& transfer, Range chunk);
  View posted_by(int rank, DType dtype, Range elements);
  Range chunk() const;
  Stop stop() const;
  Progress retire();

  const std::shared_ptr<Member> member_;
  std::vector<Transfer> transfers_;
  const int64_t number_;
  const std::string description_;

  Stage stage_ = Stage::queued;
  size_t looks_ = 0;      // At missing members, which take turns.
  int unreachable_ = -1;  // The rank at the other end of a broken link.
  size_t transfer_ = 0;   // Of the round in progress.
  int64_t offset_ = 0;    // Into that transfer's elements.
  std::vector<std::byte> zeros_;
};

}  // namespace troupe::standin
