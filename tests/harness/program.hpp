// Runs the built program as a user would.
#pragma once

#include <fmt/core.h>
#include <sys/types.h>

#include <chrono>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "io/json_file.hpp"
#include "tests/support/files.hpp"
#include "tests/support/flags.hpp"

namespace troupe::test {

using Words = std::vector<std::string>;

// The command's name, then each flag with its value.
Words command(const std::string& name, const Flags& flags);

struct Ended {
  int status = 0;  // Or 128 + the signal.
  std::string output;
  std::string messages;
};

class Running {
 public:
  enum class Errors { file, terminal, full_pipe };

  // `variables` are added to the environment. A wrapper is a command that takes the program as an argument.
  explicit Running(const Words& arguments, const Flags& variables = {}, Errors errors = Errors::file,
                   const Words& wrapper = {});
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running();

  pid_t id() const { return id_; }

  // Waits until standard error has this text, and returns all of it. Throws after a minute.
  std::string await_message(std::string_view text);

  // The process of a rank. The job must run with log_level debug.
  pid_t rank_process(int64_t rank);

  // Its ranks, and whatever else it has started.
  std::vector<pid_t> children() const;

  // Whether it ends within this time. It must still be waited for.
  bool ends_within(std::chrono::milliseconds time) const;

  Ended wait();

 private:
  std::string messages();

  Scratch scratch_;
  pid_t id_ = 0;
  int terminal_ = -1;
  int unread_pipe_ = -1;
  std::string from_terminal_;
};

inline Ended run_program(const Words& arguments, const Flags& variables = {}) {
  return Running(arguments, variables).wait();
}

// In the line, $0 is the program and $1 the argument.
inline Ended run_in_shell(const std::string& line, const std::string& argument) {
  return Running({argument}, {}, Running::Errors::file, {"/bin/bash", "-o", "pipefail", "-c", line}).wait();
}

// Whether the process ends, or has ended, within a minute.
bool ends(pid_t process);

// The entries of an output folder's log that have this key.
std::vector<Json> logged(const std::filesystem::path& output_dir, const std::string& key);

// Its whole log without what depends on the clock or the layout.
Json timeless_log(const std::filesystem::path& output_dir);

std::set<std::string> names_in(const std::filesystem::path& folder);

// Variables that give the program a faulty file system: one that kills it before its nth rename, one that is
// full while a file exists, and one whose flock only sets errno.
Flags killed_at_rename(int64_t nth);
Flags disk_full_while(const std::filesystem::path& flag);
Flags flock_gives(int error);

// As a path that ends in `synced` is synced, `lost` vanishes from beside it, and so does `flag`.
Flags loses_once(const std::filesystem::path& flag, const std::string& synced, const std::string& lost);

// While `flag` exists, a rank pauses in the middle of a snapshot, and creates `sign` to say so.
Flags snapshots_held_while(const std::filesystem::path& flag, const std::filesystem::path& sign);

// Makes a process's writes to files fail, or work again.
void fail_writes(pid_t process, bool failing = true);

}  // namespace troupe::test
