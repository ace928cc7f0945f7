#include "core/environment.hpp"

#include <sched.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string_view>
#include <thread>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/letter_case.hpp"
#include "core/partition.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

struct ControlGroup {
  fs::path folder;
  bool is_version_2 = false;
};

// The process's own groups for this controller, and all above them. A container may see only the topmost.
std::vector<ControlGroup> control_groups(const fs::path& root, const std::string& controller) {
  const fs::path mount = root / "sys/fs/cgroup";
  std::vector<ControlGroup> groups{{mount, true}, {mount / controller, false}};
  std::ifstream lines(root / "proc/self/cgroup");
  // Each line is NUMBER:CONTROLLER,CONTROLLER:PATH, where version 2 names no controller.
  for (std::string line; std::getline(lines, line);) {
    const size_t slash = line.find('/');
    if (slash == std::string::npos) continue;
    std::string names = line.substr(0, slash);
    std::ranges::replace(names, ':', ',');
    const bool is_version_2 = line.starts_with("0::");
    if (!is_version_2 && names.find("," + controller + ",") == std::string::npos) continue;
    fs::path folder = is_version_2 ? mount : mount / controller;
    for (const fs::path& name : fs::path(line.substr(slash + 1)))
      groups.push_back({folder /= name, is_version_2});
  }
  return groups;
}

// Version 2 writes "max" for no limit, which fails to parse.
std::optional<int64_t> memory_limit_of(const ControlGroup& group) {
  int64_t limit = 0;
  std::ifstream file(group.folder / (group.is_version_2 ? "memory.max" : "memory.limit_in_bytes"));
  return file >> limit ? std::optional(limit) : std::nullopt;
}

// Version 1 writes -1 for no quota.
std::optional<int64_t> core_quota_of(const ControlGroup& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (group.is_version_2) {
    std::ifstream(group.folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(group.folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group.folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(ceil_div(quota, period)) : std::nullopt;
}

// In a file whose lines begin with a name and a number. 0 if there is no such line.
int64_t number_named(const fs::path& file, std::string_view name) {
  std::ifstream lines(file);
  std::string word;
  for (int64_t number = 0; lines >> word >> number; lines.ignore(256, '\n')) {
    if (word == name) return number;
  }
  return 0;
}

}  // namespace

Environment Environment::of_process() {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos) variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return Environment(std::move(variables));
}

std::optional<std::string> Environment::get(const std::string& name) const {
  const auto found = variables_.find(name);
  if (found == variables_.end() || found->second.empty()) return std::nullopt;
  return found->second;
}

bool Environment::enabled(const std::string& name) const {
  const std::string value = lower_case(get(name).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::filesystem::path Environment::temporary_folder() const { return get("TMPDIR").value_or("/tmp"); }

std::vector<std::string> Environment::entries() const {
  std::vector<std::string> entries;
  entries.reserve(variables_.size());
  for (const auto& [name, value] : variables_) entries.emplace_back(name).append("=").append(value);
  return entries;
}

int64_t host_memory(const fs::path& root) {
  struct sysinfo info {};
  ::sysinfo(&info);
  auto bytes = static_cast<int64_t>((info.totalram + info.totalswap) * info.mem_unit);
  for (const ControlGroup& group : control_groups(root, "memory"))
    bytes = std::min(bytes, memory_limit_of(group).value_or(bytes));
  return bytes;
}

// The file cache is no use to count, since the system frees it at need.
int64_t available_memory(const fs::path& root) {
  int64_t bytes = number_named(root / "proc/meminfo", "MemAvailable:") << 10;
  for (const ControlGroup& group : control_groups(root, "memory")) {
    const std::optional<int64_t> limit = memory_limit_of(group);
    if (!limit) continue;
    const fs::path use = group.folder / "memory.stat";
    bytes = std::min(bytes, *limit - number_named(use, group.is_version_2 ? "anon" : "total_rss") -
                                number_named(use, group.is_version_2 ? "shmem" : "total_shmem"));
  }
  return std::max<int64_t>(bytes, 0);
}

std::string random_token(size_t bytes) {
  std::vector<uint8_t> drawn(bytes);
  if (::getentropy(drawn.data(), drawn.size()) != 0)
    throw RunError("cannot get random bytes: {}", system_reason());
  std::string token;
  for (const uint8_t byte : drawn) token += fmt::format("{:02x}", byte);
  return token;
}

std::filesystem::path this_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

int available_cores(const fs::path& root) {
  cpu_set_t mask;
  int64_t cores = sched_getaffinity(0, sizeof mask, &mask) == 0
                      ? CPU_COUNT(&mask)
                      : static_cast<int>(std::thread::hardware_concurrency());
  for (const ControlGroup& group : control_groups(root, "cpu"))
    cores = std::min(cores, core_quota_of(group).value_or(cores));
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

}  // namespace troupe
