// What keeps keys, messages and round trips at the rendezvous from growing with the size of a group.
#pragma once

#include <span>
#include <string>

#include "comm/rendezvous.hpp"
#include "config/mesh.hpp"

namespace troupe {

// It stands for the group's name and all of its members, so that no two groups share a key.
std::string key_of(const GroupSpec& group);

// "0, 2, 4", or for many ranks "0, 2, 4, ..., 1022".
std::string name_ranks(std::span<const int64_t> ranks);

// A line "  rank 3:TEXT" for each rank's text. Of many ranks, those with the same text share a line, and
// only the rarest texts and the commonest are shown.
std::string list_by_rank(const std::vector<std::string>& texts);

// An all-to-all through the rendezvous, once for each group. `parts` has a part for each member, all of one
// size, and the result has each member's part for this one. The first member sorts them, so that a member
// asks once and not once for each peer.
std::string swap_parts(const GroupSpec& group, const std::string& parts, Rendezvous& rendezvous);

}  // namespace troupe
