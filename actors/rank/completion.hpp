// A rank's share of a language model's predictions. It holds the whole model, and takes every n-th row.
#pragma once

#include "actors/rank/backend.hpp"
#include "comm/control/rank_protocol.hpp"
#include "config/mesh.hpp"

namespace troupe {

// Reports Ready, and then Completed for each row.
control::Finished complete_rows(const control::Assignment& assignment, const Backend& backend, Axis world,
                                const std::function<void(const control::Report&)>& report);

}  // namespace troupe
