// A process that this one started, and a thread that watches for its end.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "core/environment.hpp"

namespace troupe {

class ChildProcess {
 public:
  // Called on the watching thread. `how` continues a sentence: "was killed by SIGKILL".
  using OnEnd = std::function<void(bool cleanly, std::string how)>;

  // A detached child has a session of its own, so no terminal and none of the signals of this process's
  // group. Its standard input is empty, and kill() also reaches the processes that it starts.
  struct Detached {
    int output = -1;               // Takes its standard output and error.
    std::filesystem::path folder;  // Where it runs, unless empty.
  };

  // Of this process's files, the child gets only the standard ones and `inherited`. Throws RunError.
  ChildProcess(std::vector<std::string> command, const Environment& environment,
               const std::vector<int>& inherited, OnEnd on_end,
               const std::optional<Detached>& detached = std::nullopt);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  // Kills the child if it is still running, and waits for it.
  ~ChildProcess();

  pid_t id() const { return id_; }
  void kill() const;

 private:
  pid_t id_ = 0;
  bool is_detached_;
  std::thread watcher_;
};

}  // namespace troupe
