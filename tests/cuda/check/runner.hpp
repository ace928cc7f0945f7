// Runs the check's commands. Each is a process with a time limit, so no fault or hang ends the check.
#pragma once

#include <chrono>

#include "core/environment.hpp"
#include "tests/cuda/check/report.hpp"
#include "tests/harness/program.hpp"

namespace troupe::gpu_check {

using Clock = std::chrono::steady_clock;

class Runner {
 public:
  // No command outlasts the deadline.
  Runner(Report& report, Environment environment, Clock::time_point deadline)
      : report_(report), environment_(std::move(environment)), deadline_(deadline) {}

  // Throws RunError once the deadline has passed.
  void require_time() const;

  // Returns both output streams as one text. Throws RunError, with its last lines, unless the command exits
  // with status 0. Several threads may call it.
  std::string run(test::Words words, std::chrono::seconds limit, const test::Flags& variables = {}) const;

  // The same, but after a fault or a crash it runs the command again, so that the error can name the kernel.
  std::string run_on_gpu(const test::Words& words, std::chrono::seconds limit,
                         const test::Flags& variables = {}) const;

 private:
  Report& report_;
  const Environment environment_;
  const Clock::time_point deadline_;
};

}  // namespace troupe::gpu_check
