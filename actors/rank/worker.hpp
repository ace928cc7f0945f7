// The life of a rank's process, from greeting its supervisor to being dismissed.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

namespace troupe {

struct WorkerArguments {
  std::string endpoint;
  int64_t rank = 0;
  pid_t supervisor = 0;
};

// Errors go to the supervisor, which alone decides to stop. The process is killed if the supervisor ends.
void run_worker(const WorkerArguments& arguments);

}  // namespace troupe
