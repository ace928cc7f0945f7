// Tests a group with real collectives before it is trusted. Some drivers claim that two GPUs can reach each
// other, and then deliver zeros or hang.
#pragma once

#include <chrono>

#include "comm/group.hpp"
#include "config/mesh.hpp"
#include "core/device.hpp"
#include "core/error.hpp"

namespace troupe {

// The message names the ranks involved.
class LinkError : public RunError {
 public:
  using RunError::RunError;
};

struct LinkCheck {
  int64_t largest = 0;  // Elements per member. NCCL picks its protocol by size, so GPUs need a large one too.
  std::chrono::milliseconds deadline{};
  bool all_to_all = false;  // It connects every pair of members, which only some groups need.
  // The calls that the job will make, with views that need no memory. The largest of each kind is made once,
  // since NCCL connects and allocates for an algorithm when it first chooses it.
  std::vector<Collective> planned;
};

// All members call it, and it blocks. It also opens every connection that a step will use. If it throws
// LinkError, the group has been aborted.
void check_links(Group& group, const GroupSpec& spec, Device& device, Stream& stream, const LinkCheck& check);

}  // namespace troupe
