// Decides what a job's ranks run on, and how GPUs among them exchange tensors.
#pragma once

#include "actors/service/job_observer.hpp"
#include "actors/service/job_request.hpp"
#include "comm/cuda_entry.hpp"

namespace troupe {

// Asks a child process, so that a broken driver cannot take this one down.
CudaSurvey survey_gpus(const std::filesystem::path& worker_program, const Environment& environment);

// The GPUs that the job may use; none for the CPU. Throws InputError if it insists on GPUs and there are
// none.
std::vector<Gpu> choose_gpus(const JobRequest& request, spdlog::logger& log);

// The transports to try, in order. NCCL refuses two ranks on one GPU.
std::vector<control::Transport> transports_for(const Settings& settings, int64_t gpus);

// Continues "exchanging tensors ...".
std::string_view description_of(control::Transport transport);

// The environment of a rank on a GPU, which is the only way to configure NCCL.
Environment nccl_environment(Environment environment, control::Transport transport, int64_t rank,
                             bool gpus_shared);

}  // namespace troupe
