// The memory that a communicator's members share, whether they are threads or processes. It has no name in
// any file system, and goes away with the last process that maps it.
#pragma once

#include <nccl.h>
#include <pthread.h>

#include "tests/standin/libraries/machine.hpp"

namespace troupe::standin {

// Text of a fixed size, cut short if need be.
template <size_t size>
struct Label {
  Label() = default;
  explicit Label(std::string_view text) { text.copy(letters.data(), size - 1); }

  std::string_view text() const { return letters.data(); }
  bool operator==(const Label&) const = default;

  std::array<char, size> letters{};
};

// A GPU that is waiting in a call for other members to arrive.
struct Stop {
  uint64_t board = 0;
  int64_t call = 0;
  int gpu = 0;
  Label<28> group;

  bool same_call(const Stop& other) const { return board == other.board && call == other.call; }
};

// Each stop's GPU launches its own call before that of the previous stop. That stays true however old the
// trail is, so one that comes back to its first call proves that no single order exists.
struct Trail {
  int length = 0;
  std::array<Stop, most_gpus> stops;
};

// What one member tells the others.
struct Seat {
  bool taken = false;
  int gpu = 0;
  Label<64> host;
  int64_t arrivals = 0;  // Calls that it has reached.
  int64_t rounds = 0;    // Rounds of data that it has posted, over all calls.
  uint64_t call_hash = 0;
  Label<120> call;                         // The latest that it has reached.
  std::array<int64_t, most_gpus> sends{};  // The elements that it sends to each member in that call.
  Trail trail;
};

using Seats = std::array<Seat, most_gpus>;

class Board {
 public:
  static constexpr int64_t tray_bytes = 256 << 10;

  // The board stays open for joining until a member in this process is destroyed.
  static ncclUniqueId create();

  // Throws std::system_error if the board has gone.
  explicit Board(const ncclUniqueId& id);
  Board(const Board&) = delete;
  Board& operator=(const Board&) = delete;
  ~Board();

  uint64_t identity() const { return identity_; }

  // Runs `visit` on the seats, under the board's lock.
  template <class Visit>
  auto with_seats(Visit visit) {
    const std::unique_ptr<pthread_mutex_t, int (*)(pthread_mutex_t*)> held(lock(), pthread_mutex_unlock);
    return visit(seats());
  }

  // Where a member posts its data. Rounds alternate between two trays: once all have posted a round, all have
  // read the one before.
  std::byte* tray(int member, int64_t round);

 private:
  struct Shared;

  pthread_mutex_t* lock();
  Seats& seats();

  Shared* shared_ = nullptr;
  uint64_t identity_ = 0;
  int descriptor_ = -1;  // Held by one member in the creator's process.
};

}  // namespace troupe::standin
