// Which paths one TCP client may read and write, after links and `..`.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <vector>

namespace troupe::service {

// An absolute path without links, `.` or `..`. Unlike std::filesystem's, it follows a link whose target does
// not exist yet, and one that comes after a folder that does not. Throws InputError.
std::filesystem::path resolved(const std::filesystem::path& path);

// Compares names only. A folder is under itself.
bool is_under(const std::filesystem::path& path, const std::filesystem::path& folder);

// Visits a path and all under it, without following links, and enters the folders for which `visit` returns
// true. It passes over what cannot be read, since jobs remove files all the time.
void walk_tree(const std::filesystem::path& root,
               const std::function<bool(const std::filesystem::path&, const struct stat&)>& visit);

enum class Access { none, read, write };

// No answer and no refusal depends on what lies in a place that is closed to the client. Each check throws a
// `forbidden` Refusal that begins with `what`.
struct ClientPlaces {
  // By the nearest rule at or above it. Nothing for a path outside all rules.
  std::optional<Access> access_to(const std::filesystem::path& real) const;

  // As resolved(), but nothing for a path that passes through a closed place.
  std::optional<std::filesystem::path> reach(const std::filesystem::path& path) const;

  bool allows(const std::filesystem::path& path, Access needed) const;

  // Looks only at where the path leads, and returns that.
  std::filesystem::path check_path(std::string_view what, const std::filesystem::path& path,
                                   Access needed) const;

  // Refuses a folder with a place inside it that allows less.
  void check_is_whole(std::string_view what, const std::filesystem::path& real, Access needed) const;

  // Refuses a file that a hard link also puts in a closed place.
  void check_hard_links(std::string_view what, const std::filesystem::path& real) const;

  // Check all that a job could reach through the path, or through the glob.
  void inspect(std::string_view what, const std::filesystem::path& path, Access needed) const;
  void inspect_glob(std::string_view what, const std::filesystem::path& glob) const;

  std::filesystem::path home;                 // The client's own folder.
  std::vector<std::filesystem::path> shared;  // The first is that of --allow_dir.
  std::map<std::filesystem::path, Access> rules;
};

}  // namespace troupe::service
