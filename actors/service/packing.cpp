#include "actors/service/packing.hpp"

#include <algorithm>

namespace troupe::service {
namespace {

using Phase = Claim::Phase;

// The claims are in the order of the queue. Spares those nearest its front, as far as the rest make room.
std::vector<int64_t> victims_for(const Claim& urgent, int64_t missing, const std::vector<Claim>& claims) {
  const auto may_yield = [&](const Claim& claim) {
    return claim.phase == Phase::running && claim.priority < urgent.priority;
  };
  int64_t surplus = -missing;
  for (const Claim& claim : claims)
    surplus += may_yield(claim) || claim.phase == Phase::leaving ? claim.slots : 0;
  if (surplus < 0) return {};
  std::vector<int64_t> victims;
  for (const Claim& claim : claims) {
    if (!may_yield(claim)) continue;
    if (claim.slots <= surplus) {
      surplus -= claim.slots;
    } else {
      victims.push_back(claim.job_id);
    }
  }
  return victims;
}

}  // namespace

Moves pack(int64_t slots, std::vector<Claim> claims) {
  std::ranges::sort(claims, {}, [](const Claim& claim) { return std::pair(-claim.priority, claim.job_id); });
  int64_t free = slots;
  for (const Claim& claim : claims) free -= claim.phase == Phase::waiting ? 0 : claim.slots;
  Moves moves;
  for (const Claim& claim : claims) {
    if (claim.phase != Phase::waiting) continue;
    if (claim.slots > free) {
      moves.preempt = victims_for(claim, claim.slots - free, claims);
      moves.first_waiting = claim.job_id;
      moves.free = free;
      break;
    }
    free -= claim.slots;
    moves.start.push_back(claim.job_id);
  }
  return moves;
}

}  // namespace troupe::service
