// The main function of a rank's process, from greeting its supervisor to being dismissed.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/environment.hpp"

namespace troupe {

struct WorkerArguments {
  std::string endpoint;
  int64_t rank = 0;
  pid_t supervisor = 0;
};

class Hook;
using HookMaker = std::function<std::vector<std::unique_ptr<Hook>>()>;

// Errors go to the supervisor, which alone decides to stop. The process is killed if the supervisor ends.
void run_worker(const WorkerArguments& arguments, const Environment& environment,
                const HookMaker& make_hooks = {});

// Arguments of the child process that looks for GPUs, so that a supervisor never touches CUDA itself.
struct SurveyArguments {
  int descriptor = 0;  // An open file that receives the encoded CudaSurvey.
};

void run_survey(const SurveyArguments& arguments, const Environment& environment);

}  // namespace troupe
