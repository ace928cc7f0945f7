// The functions of reward_funcs, which all run in one Python process: reward_host.py.
#pragma once

#include "config/settings.hpp"
#include "core/environment.hpp"
#include "job/rewards/reward_source.hpp"

namespace spdlog {
class logger;
}

namespace troupe {

// Imports the functions. After a failure or a stop, the next score() starts a new process. The log must
// outlive the result. Throws InputError or JobStopped.
std::unique_ptr<RewardSource> start_python_rewards(const Settings& settings, const Environment& environment,
                                                   spdlog::logger& log, const std::stop_token& stop);

}  // namespace troupe
