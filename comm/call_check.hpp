// Compares the collectives that the ranks plan to make, before any group exists.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/group.hpp"
#include "comm/rendezvous.hpp"
#include "config/mesh.hpp"

namespace troupe {

// One rank's calls, in the order of their tickets.
struct CallList {
  struct Call {
    size_t group = 0;
    std::string text;
  };

  std::vector<GroupSpec> groups;
  std::vector<Call> calls;

  void add(const GroupSpec& group, const Collective& call);
};

// Plays the lists of all ranks against each other. Where they cannot go on, because members disagree on a
// call or groups wait for each other in a circle, it names each rank's call.
std::optional<std::string> find_disagreement(const std::vector<CallList>& ranks);

// All ranks call it, and it blocks. On a disagreement all of them throw InputError.
void check_calls(const CallList& own, Axis world, Rendezvous& rendezvous);

}  // namespace troupe
