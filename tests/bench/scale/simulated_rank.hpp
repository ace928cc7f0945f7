// A rank that says to its supervisor all that a real one would, and computes nothing.
#pragma once

#include <chrono>

#include "actors/rank/worker.hpp"

namespace troupe::test {

constexpr std::chrono::milliseconds simulated_step{250};

// If set, every group swaps addresses as on the CPU. Otherwise only batch groups do, as on GPUs.
constexpr const char* tcp_variable = "SCALE_BENCH_TCP";

// In its first attempt it stops after the first checkpoint, to await a failure. The last rank reports
// kernels that take twice as long as the others'.
void run_simulated_rank(const WorkerArguments& arguments, const Environment& environment);

}  // namespace troupe::test
