// What the process learns from its surroundings. Nothing else reads environment variables.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace troupe {

class Environment {
 public:
  Environment() = default;
  explicit Environment(std::map<std::string, std::string> variables) : variables_(std::move(variables)) {}

  static Environment of_process();

  // An empty variable counts as unset.
  std::optional<std::string> get(const std::string& name) const;

  // For the few variables that mean something when they are empty.
  bool is_empty(const std::string& name) const { return variables_.contains(name) && !get(name); }

  // True for 1, ON, YES and TRUE in any case.
  bool enabled(const std::string& name) const;

  std::filesystem::path temporary_folder() const;

  // For building a child's environment. entries() gives every variable as NAME=value.
  void set(const std::string& name, std::string value) { variables_[name] = std::move(value); }
  std::vector<std::string> entries() const;

 private:
  std::map<std::string, std::string> variables_;
};

// These three heed the limits of the process's control groups, of version 1 or 2, and of the groups above
// them. They look for proc and sys in `root`.

// The cores that this process may use, by its affinity mask and its quota.
int available_cores(const std::filesystem::path& root = "/");

// The bytes of memory, swap included, that this host has, or the process's limit if that is less.
int64_t host_memory(const std::filesystem::path& root = "/");

// The bytes that this process can yet take without swapping, or passing a limit.
int64_t available_memory(const std::filesystem::path& root = "/");

std::filesystem::path this_program();

// So many bytes that nobody can guess, in hexadecimal. At most 256. Throws RunError.
std::string random_token(size_t bytes);

}  // namespace troupe
