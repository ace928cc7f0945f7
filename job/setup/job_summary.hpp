// The lines that describe a job to a person, in a log or a plan.
#pragma once

#include "core/memory_use.hpp"
#include "job/setup/job_inputs.hpp"

namespace troupe {

std::string model_line(const Settings& settings, const JobInputs& inputs);
std::string data_line(const Settings& settings, const JobInputs& inputs, const Workload& workload);
std::string sampler_line(const Workload& workload);
std::string layout_line(const Settings& settings);
std::string batch_line(const Settings& settings, const StepSchedule& schedule, bool knows_steps = true);
std::string memory_line(int64_t rank, const MemoryUse& memory);

}  // namespace troupe
