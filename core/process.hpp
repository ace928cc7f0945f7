// Process-wide settings. Only a program's entry point may change them, before it starts any thread.
#pragma once

namespace troupe {

// Makes broken pipes and file-size limits errors instead of deaths, raises the limit on open files, and fills
// closed standard descriptors, which a data file would otherwise take and have messages written into it.
void harden_process();

// Keeps the calling thread, and those it starts, from pre-empting others when they wake. Gloo's I/O thread
// spins on any lock that it finds taken, so on busy cores it would otherwise evict the holder and burn a
// whole time slice in every collective.
void schedule_as_batch_job();

}  // namespace troupe
