// Process-wide settings. Only a program's entry point may change them, before it starts any thread.
#pragma once

#include <sys/types.h>

#include <array>
#include <csignal>

namespace troupe {

// Makes broken pipes and file-size limits errors instead of deaths, raises the limit on open files, and fills
// closed standard descriptors, which a data file would otherwise take and have messages written into it.
void harden_process();

// The signals by which terminals and schedulers ask a job to stop, or give notice.
inline constexpr std::array stop_signals{SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};

// For a job's child process: it is killed if the supervisor ends, and leaves the stop signals, which often go
// to every process of a job, to the supervisor. Throws RunError if that is gone already.
void tie_to_supervisor(pid_t supervisor);

}  // namespace troupe
