// Decides what a job's ranks run on, and how GPUs among them exchange tensors.
#pragma once

#include <span>

#include "comm/control/machine_protocol.hpp"
#include "comm/cuda_entry.hpp"
#include "job/job_observer.hpp"
#include "job/job_request.hpp"

namespace troupe {

// Asks a child process, so that a broken driver cannot take this one down.
CudaSurvey survey_gpus(const std::filesystem::path& worker_program, const Environment& environment);

// Whether the host has a GPU that the survey could not use, and that the user has not hidden.
bool has_unusable_gpu(const CudaSurvey& survey, const Environment& environment);

// The visible GPUs, as keep_named_gpus leaves them; none for the CPU. Throws InputError if the job insists on
// GPUs and there are none, or if there are some that it cannot use.
std::vector<Gpu> choose_gpus(const JobRequest& request, const GivenSettings& expanded, spdlog::logger& log);

// Clears the id of each GPU that accelerate's gpu_ids leaves out, so that the others keep their numbers.
// Throws InputError.
void keep_named_gpus(std::vector<Gpu>& gpus, const GivenValue& gpu_ids, const Environment& environment);

// 0 for the CPU.
int oldest_capability(std::span<const Gpu> gpus);

// The transports to try, in order. NCCL refuses two ranks on one GPU.
std::vector<control::Transport> transports_for(const Settings& settings, const machines::StartRanks& start,
                                               int capability);

// Continues "exchanging tensors ...".
std::string_view description_of(control::Transport transport);

// The value of gpu_transport that selects this transport.
std::string_view name_of(control::Transport transport);

// The environment of a rank on a GPU, which is the only way to configure CUDA and NCCL.
Environment gpu_environment(Environment environment, const Settings& settings,
                            const machines::StartRanks& start, int64_t rank);

}  // namespace troupe
