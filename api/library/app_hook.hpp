// Runs an app's StepHook as one of a rank's hooks.
#pragma once

#include <troupe/hooks.hpp>

#include "actors/rank/hook.hpp"

namespace troupe {

std::unique_ptr<Hook> adopt(std::unique_ptr<StepHook> hook);

}  // namespace troupe
