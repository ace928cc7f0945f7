#include "actors/service/sharing/client_places.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>

#include "actors/service/requests/responder.hpp"
#include "io/data/files/file_listing.hpp"

namespace troupe::service {
namespace {

namespace fs = std::filesystem;

constexpr int most_links = 40;  // As in Linux.
constexpr int64_t most_inspected_entries = 100'000;

using PathTest = std::function<bool(const fs::path&)>;

// `may_leave` is asked at each `..` of the path itself, since the system tells whether that folder exists.
std::optional<fs::path> resolve(const fs::path& path, const PathTest& may_enter, const PathTest& may_leave) {
  const fs::path whole = fs::absolute(path);
  std::deque<fs::path> parts(whole.begin(), whole.end());
  size_t own_parts = parts.size();
  fs::path real;
  for (int links = 0; !parts.empty();) {
    const bool is_own = parts.size() == own_parts;
    own_parts -= is_own ? 1 : 0;
    const fs::path part = std::move(parts.front());
    parts.pop_front();
    if (part.empty() || part == ".") continue;
    if (part == ".." && is_own && !may_leave(real)) return std::nullopt;
    // Appending the root starts afresh.
    real = part == ".." ? real.parent_path() : real / part;
    if (!may_enter(real)) return std::nullopt;
    std::error_code no_link;
    const fs::path target = fs::read_symlink(real, no_link);
    if (no_link == std::errc::filename_too_long || real.native().size() > PATH_MAX)
      throw InputError("the path {:.200} is too long", path.string());
    if (no_link) continue;
    if (++links > most_links)
      throw InputError("{} leads through more than {} links", path.string(), most_links);
    real = real.parent_path();
    parts.insert(parts.begin(), target.begin(), target.end());
  }
  return real;
}

// Paths are ordered part by part, so the rules under a folder follow one another.
bool has_rule_under(const ClientPlaces& places, const fs::path& folder,
                    const std::function<bool(Access)>& counts) {
  for (auto rule = places.rules.lower_bound(folder);
       rule != places.rules.end() && is_under(rule->first, folder); ++rule) {
    if (counts(rule->second)) return true;
  }
  return false;
}

// Checks paths, and everything that a job could reach through them.
class Inspection {
 public:
  Inspection(const ClientPlaces& places, std::string_view what, Access needed)
      : places_(places), what_(what), needed_(needed) {}

  void follow(const fs::path& path) {
    const fs::path real = places_.check_path(what_, path, needed_);
    struct stat status {};
    if (::lstat(real.c_str(), &status) != 0) return;
    if (S_ISREG(status.st_mode)) return count_links(real, status);
    if (!S_ISDIR(status.st_mode))
      refuse(path, "is a device, a pipe or a socket; jobs may use only files and folders");
    places_.check_is_whole(what_, real, needed_);
    if (seen_.insert(real).second) folders_.push_back(real);
  }

  void finish() {
    while (!folders_.empty()) {
      const fs::path folder = std::move(folders_.back());
      folders_.pop_back();
      list(folder);
    }
    // A job's checkpoints link to each other's files, which needs no search.
    std::erase_if(linked_, [](const auto& file) { return file.second.names.size() >= file.second.links; });
    if (linked_.empty()) return;
    for (const auto& [place, access] : places_.rules) {
      if (access == Access::none) search_for_links(place);
    }
  }

 private:
  struct LinkedFile {
    size_t links = 0;
    std::set<fs::path> names;
  };

  [[noreturn]] void refuse(const fs::path& path, std::string_view why) const {
    throw Refusal("forbidden", "{}: {} {}", what_, path.string(), why);
  }

  void count_links(const fs::path& real, const struct stat& status) {
    if (status.st_nlink < 2) return;
    LinkedFile& file = linked_[{status.st_dev, status.st_ino}];
    file.links = status.st_nlink;
    file.names.insert(real);
  }

  void search_for_links(const fs::path& closed) const {
    walk_tree(closed, [&](const fs::path& path, const struct stat& status) {
      if (path != closed && places_.rules.contains(path)) return false;
      if (const auto found = linked_.find({status.st_dev, status.st_ino}); found != linked_.end())
        refuse(*found->second.names.begin(),
               "has a hard link outside the folders that your jobs may use; replace it with a copy");
      return true;
    });
  }

  void list(const fs::path& folder) {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      if (++entries_ > most_inspected_entries)
        refuse(folder, fmt::format("is among more than {} files to check; name a smaller folder",
                                   most_inspected_entries));
      struct stat status {};
      if (::lstat(entry->path().c_str(), &status) == 0 && S_ISREG(status.st_mode)) {
        count_links(entry->path(), status);
      } else {
        follow(entry->path());
      }
    }
    // A running job removes its older checkpoints.
    if (error && error != std::errc::no_such_file_or_directory)
      refuse(folder, fmt::format("cannot be checked for links: {}", error.message()));
  }

  const ClientPlaces& places_;
  const std::string_view what_;
  const Access needed_;
  std::vector<fs::path> folders_;
  std::set<fs::path> seen_;
  std::map<std::pair<dev_t, ino_t>, LinkedFile> linked_;
  int64_t entries_ = 0;
};

}  // namespace

fs::path resolved(const fs::path& path) {
  const PathTest always = [](const fs::path& /*real*/) { return true; };
  return *resolve(path, always, always);
}

bool is_under(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

void walk_tree(const fs::path& root, const std::function<bool(const fs::path&, const struct stat&)>& visit) {
  std::vector<fs::path> folders;
  const auto look_at = [&](const fs::path& path) {
    struct stat status {};
    if (::lstat(path.c_str(), &status) == 0 && visit(path, status) && S_ISDIR(status.st_mode))
      folders.push_back(path);
  };
  for (look_at(root); !folders.empty();) {
    std::error_code gone;
    fs::directory_iterator entry(folders.back(), gone);
    folders.pop_back();
    for (; !gone && entry != fs::directory_iterator(); entry.increment(gone)) look_at(entry->path());
  }
}

std::optional<Access> ClientPlaces::access_to(const fs::path& real) const {
  for (fs::path place = real;; place = place.parent_path()) {
    if (const auto rule = rules.find(place); rule != rules.end()) return rule->second;
    if (!place.has_relative_path()) return std::nullopt;
  }
}

std::optional<fs::path> ClientPlaces::reach(const fs::path& path) const {
  // The system would end the path there.
  if (path.native().find('\0') != std::string::npos) return std::nullopt;
  const auto is_on_the_way = [&](const fs::path& real) {
    return has_rule_under(*this, real, [](Access access) { return access != Access::none; });
  };
  return resolve(
      path, [&](const fs::path& real) { return access_to(real) != Access::none || is_on_the_way(real); },
      [&](const fs::path& real) { return access_to(real) >= Access::read || is_on_the_way(real); });
}

bool ClientPlaces::allows(const fs::path& path, Access needed) const {
  const std::optional<fs::path> real = reach(path);
  return real && access_to(*real) >= needed;
}

// The refusal does not say where a link leads.
fs::path ClientPlaces::check_path(std::string_view what, const fs::path& path, Access needed) const {
  if (const std::optional<fs::path> real = reach(path); real && access_to(*real) >= needed) return *real;
  std::vector<std::string> names{home};
  if (needed == Access::read) names.insert(names.end(), shared.begin(), shared.end());
  throw Refusal("forbidden", "{}: {} is, or leads, outside the folders that your jobs may {}: {}{}", what,
                path.string(), needed == Access::read ? "read" : "write", fmt::join(names, ", "),
                needed == Access::read ? ", apart from other clients' files" : ". Give a relative path");
}

void ClientPlaces::check_is_whole(std::string_view what, const fs::path& real, Access needed) const {
  if (!has_rule_under(*this, real, [&](Access access) { return access < needed; })) return;
  throw Refusal("forbidden", "{}: {} has parts outside the folders that your jobs may {}; name one within it",
                what, real.string(), needed == Access::read ? "read" : "write");
}

void ClientPlaces::check_hard_links(std::string_view what, const fs::path& real) const {
  if (std::error_code absent; fs::is_regular_file(real, absent) && fs::hard_link_count(real, absent) > 1)
    inspect(what, real, Access::read);
}

void ClientPlaces::inspect(std::string_view what, const fs::path& path, Access needed) const {
  Inspection inspection(*this, what, needed);
  inspection.follow(path);
  inspection.finish();
  std::error_code absent;
  if (needed == Access::write && fs::is_regular_file(path, absent) && fs::hard_link_count(path, absent) > 1)
    throw Refusal("forbidden", "{}: {} has a hard link, which would change too; name another", what,
                  path.string());
}

// The glob itself is checked as a name too, since the client may upload a folder that is named `*`.
void ClientPlaces::inspect_glob(std::string_view what, const fs::path& glob) const {
  check_path(what, glob, Access::read);
  const fs::path base = glob_base(glob);
  if (base != glob.parent_path() || glob.filename() == "**") return inspect(what, base, Access::read);
  // It enters no folder, so it may be used beside the clients' folders.
  Inspection inspection(*this, what, Access::read);
  for (const fs::path& file : expand_glob(glob)) {
    if (!allows(file, Access::read))
      throw Refusal("forbidden", "{}: {} matches a file outside the folders that your jobs may read", what,
                    glob.string());
    inspection.follow(file);
  }
  inspection.finish();
}

}  // namespace troupe::service
