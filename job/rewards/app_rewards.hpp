// The reward functions of an app that embeds troupe.
#pragma once

#include "job/rewards/reward_source.hpp"

namespace troupe {

// Each call has a thread of its own, since it cannot be interrupted. After a stop, the next score() and the
// destructor wait for it. Only a call that has taken `timeout` seconds is left running. Throws InputError.
std::unique_ptr<RewardSource> start_app_rewards(std::vector<AppReward> rewards, int64_t timeout);

}  // namespace troupe
