// A set of ranks that exchange tensors. Members must enqueue the same calls in the same order.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "core/stream.hpp"

namespace troupe {

// Views are contiguous. `parts` splits the whole's elements over the members, and a member's own part may
// be that very range of the whole.
struct Collective {
  enum class Kind { all_reduce, all_gather, reduce_scatter, broadcast, all_to_all };

  Kind kind = Kind::all_reduce;
  View whole;
  View part;
  Partition parts;

  // Of an all-to-all, which sends `whole` and receives `part`. Member i has senders[i] x receivers[j]
  // elements for member j, and pieces lie in the order of the members.
  std::vector<int64_t> senders;
  std::vector<int64_t> receivers;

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
  static Collective all_to_all(View sent, View received, std::vector<int64_t> senders,
                               std::vector<int64_t> receivers) {
    return {Kind::all_to_all, sent, received, {}, std::move(senders), std::move(receivers)};
  }

  // The pieces of an all-to-all, on the member that makes the call.
  View piece_for(int64_t peer, int64_t member) const {
    return whole.elements(run_of(receivers, peer).scaled(senders[member]));
  }
  View piece_from(int64_t peer, int64_t member) const {
    return part.elements(run_of(senders, peer).scaled(receivers[member]));
  }

  bool is_by_parts() const { return kind == Kind::all_gather || kind == Kind::reduce_scatter; }

  // Whether the views and sizes fit together, for this member.
  bool suits(int64_t member, int64_t members) const {
    if (!whole.contiguous() || !part.contiguous() || (part.size() > 0 && part.dtype != whole.dtype))
      return false;
    if (is_by_parts())
      return parts.parts == members && parts.grain > 0 && parts.total == whole.size() &&
             parts[member].size() == part.size();
    if (kind != Kind::all_to_all) return true;
    return std::ssize(senders) == members && std::ssize(receivers) == members &&
           whole.size() == run_of(receivers, members - 1).end * senders[member] &&
           part.size() == run_of(senders, members - 1).end * receivers[member];
  }
};

const char* name_of(Collective::Kind kind);

// All that the members must agree on: "all-reduce of 128 float32".
std::string describe(const Collective& call);

// What one member sends, if the call runs on a ring.
int64_t bytes_sent(const Collective& call, int64_t member, int64_t members);

struct GroupTimeouts {
  std::chrono::milliseconds start;  // From when all members are there.
  std::chrono::milliseconds call;
};

class Group {
 public:
  virtual ~Group() = default;

  // Returns once the call is enqueued. A group keeps to one stream, which fails if the call does.
  virtual void enqueue(Stream& stream, const Collective& call) = 0;

  // Makes the call in progress, and all later ones, fail at once. Any thread may call it.
  virtual void abort() = 0;
};

}  // namespace troupe
