// A program of the user's that runs beside a job, such as hf or python3. What it prints is kept for messages.
#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include "core/file.hpp"
#include "job/child_process.hpp"

namespace troupe {

// The absolute path of the first program of that name on PATH.
std::optional<std::filesystem::path> find_program(const std::string& name, const Environment& environment);

// Makes another program's words fit into a message: valid UTF-8 on one line, with no control characters.
std::string as_one_line(std::string_view text);

// Its destructor kills the program, and the processes that this started.
class SideProcess {
 public:
  struct End {
    bool cleanly = false;
    std::string how;  // As ChildProcess::OnEnd has it.
  };

  // Throws RunError.
  SideProcess(std::vector<std::string> command, const Environment& environment,
              const std::vector<int>& inherited = {}, const std::filesystem::path& folder = {});

  // Returns nothing if the stop comes first.
  std::optional<End> wait(const std::stop_token& stop);

  // The end of what it has printed, on one line.
  std::string last_words() const;

 private:
  const File output_ = File::in_memory("a side process's output");
  std::mutex mutex_;
  std::condition_variable_any ended_;
  std::optional<End> end_;
  ChildProcess child_;  // Last, since its thread uses the others.
};

}  // namespace troupe
