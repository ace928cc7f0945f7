#include "job/side_process.hpp"

#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "comm/control/packed_json.hpp"
#include "io/input_file.hpp"

namespace troupe {

std::optional<std::filesystem::path> find_program(const std::string& name, const Environment& environment) {
  std::istringstream folders(environment.get("PATH").value_or(""));
  for (std::string folder; std::getline(folders, folder, ':');) {
    const std::filesystem::path program = std::filesystem::path(folder) / name;
    if (!folder.empty() && is_file(program) && ::access(program.c_str(), X_OK) == 0)
      return std::filesystem::absolute(program);
  }
  return std::nullopt;
}

std::string as_one_line(std::string_view text) {
  std::string line;
  for (const char letter : text) {
    if (static_cast<unsigned char>(letter) > ' ' && letter != '\x7f') {
      line += letter;
    } else if (!line.empty() && line.back() != ' ') {
      line += ' ';
    }
  }
  // The message supplies the full stop.
  line.erase(line.find_last_not_of(" .") + 1);
  return as_utf8(std::move(line));
}

SideProcess::SideProcess(std::vector<std::string> command, const Environment& environment,
                         const std::vector<int>& inherited, const std::filesystem::path& folder)
    : child_(
          std::move(command), environment, inherited,
          [this](bool cleanly, std::string how) {
            const std::lock_guard lock(mutex_);
            end_ = End{cleanly, std::move(how)};
            ended_.notify_all();
          },
          ChildProcess::Detached{output_.descriptor(), folder}) {}

std::optional<SideProcess::End> SideProcess::wait(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, stop, [this] { return end_.has_value(); });
  return end_;
}

std::string SideProcess::last_words() const {
  constexpr int64_t most_bytes = 600;
  const int64_t size = output_.size();
  std::string text(std::min(size, most_bytes), '\0');
  output_.read(size - std::ssize(text), text.data(), std::ssize(text));
  return (size > most_bytes ? "..." : "") + as_one_line(text);
}

}  // namespace troupe
