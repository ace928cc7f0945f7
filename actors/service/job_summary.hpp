// The lines that describe a job to a person, in a log or a plan.
#pragma once

#include "actors/service/job_inputs.hpp"
#include "core/memory_use.hpp"

namespace troupe {

std::string model_line(const Settings& settings, const JobInputs& inputs);
std::string data_line(const Settings& settings, const Workload& workload);
std::string layout_line(const Settings& settings);
std::string batch_line(const Settings& settings, const Timetable& timetable, bool knows_steps = true);
std::string memory_line(int64_t rank, const MemoryUse& memory);

}  // namespace troupe
