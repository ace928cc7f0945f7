// Keeps oneDNN's work on the thread that calls it.
#pragma once

// Not from <omp.h>: clang cannot read GCC's, and the package with its own conflicts with other versions'.
extern "C" void omp_set_num_threads(int count);

namespace troupe::cpu {

// Holds for the calling thread only.
inline void keep_dnnl_serial() { omp_set_num_threads(1); }

}  // namespace troupe::cpu
