// A set of ranks that exchange tensors. Members must enqueue the same calls in the same order.
#pragma once

#include "core/stream.hpp"

namespace troupe {

// Views are contiguous. `parts` splits the whole's elements over the members, and a member's own part may
// be that very range of the whole.
struct Collective {
  enum class Kind { all_reduce, all_gather, reduce_scatter, broadcast };

  Kind kind = Kind::all_reduce;
  View whole;
  View part;
  Partition parts;

  // Sums in place.
  static Collective all_reduce(View whole) { return {Kind::all_reduce, whole}; }
  static Collective all_gather(View part, View whole, Partition parts) {
    return {Kind::all_gather, whole, part, parts};
  }
  static Collective reduce_scatter(View whole, View part, Partition parts) {
    return {Kind::reduce_scatter, whole, part, parts};
  }
  // From the first member.
  static Collective broadcast(View whole) { return {Kind::broadcast, whole}; }
};

const char* name_of(Collective::Kind kind);

class Group {
 public:
  virtual ~Group() = default;

  // Returns once the call is enqueued. A group keeps to one stream, which fails if the call does.
  virtual void enqueue(Stream& stream, const Collective& call) = 0;

  // Makes the call in progress, and all later ones, fail at once. Any thread may call it.
  virtual void abort() = 0;
};

}  // namespace troupe
