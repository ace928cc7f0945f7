// Which objective a job's settings ask for.
#pragma once

#include "config/settings.hpp"
#include "model/layers/head.hpp"

namespace troupe {

Objective objective_of(const Settings& settings);

}  // namespace troupe
