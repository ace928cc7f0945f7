// The learning-rate schedules of transformers and DeepSpeed.
#pragma once

#include <functional>

#include "config/settings.hpp"

namespace troupe {

// The rate of an update, given the number of updates before it.
using RateSchedule = std::function<double(int64_t updates_before)>;

bool has_deepspeed_schedule(const Settings& settings);

// Throws InputError if lr_scheduler_kwargs does not suit the schedule.
RateSchedule make_rate_schedule(const Settings& settings, int64_t warmup_steps, int64_t steps);

}  // namespace troupe
