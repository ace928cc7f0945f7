#include "core/environment.hpp"

#include <sched.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string_view>
#include <thread>

#include "core/letter_case.hpp"
#include "core/partition.hpp"

namespace troupe {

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

int64_t host_memory() {
  struct sysinfo info {};
  ::sysinfo(&info);
  auto bytes = static_cast<int64_t>((info.totalram + info.totalswap) * info.mem_unit);
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit = 0; std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

std::filesystem::path this_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

int available_cores() {
  cpu_set_t mask;
  int64_t cores = sched_getaffinity(0, sizeof mask, &mask) == 0
                      ? CPU_COUNT(&mask)
                      : static_cast<int>(std::thread::hardware_concurrency());
  // The file holds "max PERIOD" when there is no quota, which fails to parse.
  std::ifstream limit("/sys/fs/cgroup/cpu.max");
  int64_t quota = 0;
  int64_t period = 0;
  if (limit >> quota >> period && period > 0) cores = std::min(cores, ceil_div(quota, period));
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

}  // namespace troupe
