// One of Slurm's commands while it runs. No shell is involved.
#pragma once

#include <atomic>
#include <chrono>

#include "core/file.hpp"
#include "job/child_process.hpp"

namespace troupe::service::slurm {

using Clock = std::chrono::steady_clock;

struct Answer {
  // The end of what was printed, on one line.
  std::string last_words() const;

  bool succeeded = false;
  std::string printed;  // On either stream.
};

// Its destructor kills the command.
class Call {
 public:
  static constexpr std::chrono::seconds usual_limit{120};

  // The program is looked for on PATH. If it cannot start, the answer says so.
  Call(std::vector<std::string> command, const Environment& environment, Clock::duration limit = usual_limit);

  // Nothing while the command runs within its time limit.
  std::optional<Answer> answer() const;

 private:
  const std::string program_;
  const Clock::time_point deadline_;
  std::optional<File> output_;
  std::string failure_;
  std::atomic<bool> succeeded_ = false;
  std::atomic<bool> has_ended_ = false;
  std::optional<ChildProcess> child_;  // Last, since its thread uses the others.
};

}  // namespace troupe::service::slurm
