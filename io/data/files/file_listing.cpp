#include "io/data/files/file_listing.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <deque>
#include <set>

#include "core/error.hpp"
#include "io/input_file.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr size_t most_listed_entries = 500'000;

std::vector<std::string> parts_of(std::string_view path) {
  std::vector<std::string> parts;
  for (size_t start = 0, end = 0; start < path.size(); start = end + 1) {
    end = std::min(path.find('/', start), path.size());
    const std::string_view part = path.substr(start, end - start);
    if (!part.empty() && part != ".") parts.emplace_back(part);
  }
  return parts;
}

bool parts_match(const std::vector<std::string>& pattern, const std::vector<std::string>& path) {
  // Whether the pattern so far can match the first so many parts of the path.
  std::vector<bool> reaches(path.size() + 1);
  reaches[0] = true;
  for (const std::string& part : pattern) {
    std::vector<bool> next(path.size() + 1);
    for (size_t at = 0; at <= path.size(); ++at) {
      if (part == "**") {
        next[at] = reaches[at] || (at > 0 && next[at - 1] && !path[at - 1].starts_with('.'));
      } else if (at > 0 && reaches[at - 1]) {
        next[at] = ::fnmatch(part.c_str(), path[at - 1].c_str(), FNM_PERIOD | FNM_NOESCAPE) == 0;
      }
    }
    if (std::find(next.begin(), next.end(), true) == next.end()) return false;
    reaches = std::move(next);
  }
  return reaches.back();
}

}  // namespace

FileListing list_files_under(const fs::path& folder, size_t depth) {
  FileListing files;
  std::set<fs::path> entered;
  size_t entries = 0;
  // Nearer folders come first, so that a folder is listed under its shortest name.
  std::deque<std::pair<std::string, size_t>> waiting{{"", 1}};
  for (; !waiting.empty(); waiting.pop_front()) {
    const auto [prefix, level] = waiting.front();
    const fs::path inner = (folder.empty() ? fs::path(".") : folder) / prefix;
    std::error_code error;
    if (!entered.insert(fs::canonical(inner, error)).second) continue;
    std::vector<std::string> subfolders;
    for (fs::directory_iterator entry(inner, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      if (++entries > most_listed_entries)
        throw InputError("{} holds more than the limit of {} files; name a folder within it", folder.string(),
                         most_listed_entries);
      const std::string name = entry->path().filename();
      // A broken link stays in the list, to be refused by name.
      if (std::error_code ignored; !entry->is_directory(ignored)) {
        files.push_back(prefix + name);
      } else if (level < depth && !name.starts_with('.')) {
        subfolders.push_back(prefix + name + '/');
      }
    }
    if (error) throw InputError("cannot list {}: {}", inner.string(), error.message());
    std::ranges::sort(subfolders);
    for (std::string& subfolder : subfolders) waiting.emplace_back(std::move(subfolder), level + 1);
  }
  std::ranges::sort(files);
  return files;
}

bool has_wildcard(std::string_view pattern) { return pattern.find_first_of("*?[") != std::string_view::npos; }

FileListing files_matching(const FileListing& files, const std::string& pattern) {
  const std::string plain = fs::path(pattern).lexically_normal();
  if (std::ranges::binary_search(files, plain)) return {plain};
  if (!has_wildcard(pattern)) return {};
  const std::vector<std::string> parts = parts_of(pattern);
  FileListing matches;
  for (const std::string& file : files) {
    if (parts_match(parts, parts_of(file))) matches.push_back(file);
  }
  return matches;
}

fs::path glob_base(const fs::path& path) {
  fs::path base;
  for (const fs::path& part : path) {
    if (has_wildcard(part.native()) && !is_present(base / part)) return base;
    base /= part;
  }
  return path;
}

std::vector<fs::path> expand_glob(const fs::path& glob) {
  const fs::path base = glob_base(glob);
  if (std::error_code absent; !base.empty() && !fs::is_directory(base, absent)) return {};
  fs::path rest;
  for (auto part = std::next(glob.begin(), std::distance(base.begin(), base.end())); part != glob.end();
       ++part)
    rest /= *part;
  const std::vector<std::string> parts = parts_of(rest.native());
  const bool is_deep = std::ranges::count(parts, "**") > 0;
  std::vector<fs::path> files;
  for (const std::string& file :
       files_matching(is_deep ? list_files_under(base) : list_files_under(base, parts.size()), rest))
    files.push_back(base / file);
  return files;
}

}  // namespace troupe
