// Where the jobs of TCP clients may read and write.
#pragma once

#include <filesystem>
#include <vector>

#include "config/settings.hpp"

namespace troupe::service {

// An absolute path without links, `.` or `..`. Unlike std::filesystem's, it follows a link whose target does
// not exist yet, and one that comes after a folder that does not. Throws InputError.
std::filesystem::path resolved(const std::filesystem::path& path);

class Confinement {
 public:
  // Throws InputError unless every path is a folder.
  Confinement(const std::vector<std::string>& writable, const std::vector<std::string>& only_readable,
              bool allows_hub, bool allows_python = false);

  // Where relative paths start unless a client says otherwise.
  std::filesystem::path home() const { return writable_.empty() ? "/" : writable_.front(); }

  // Python looks for modules in reward_funcs_dir first, even for a built-in function. Unless clients may run
  // code, that is therefore a folder in which they have nothing.
  static constexpr const char* neutral_folder = "/";
  bool allows_python() const { return allows_python_; }

  bool can_read(const std::filesystem::path& path) const;

  // Each check throws a `forbidden` Refusal. The settings' paths must be absolute, except names on the hub.
  void check(const Settings& settings) const;
  void check_readable(std::string_view what, const std::filesystem::path& path) const;

 private:
  void check_dataset(std::string_view setting, const std::string& name) const;
  void check_reward_functions(const Settings& settings) const;

  std::vector<std::filesystem::path> writable_;
  std::vector<std::filesystem::path> readable_;  // Includes the writable folders.
  bool allows_hub_;
  bool allows_python_;
};

}  // namespace troupe::service
