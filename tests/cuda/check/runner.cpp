#include "tests/cuda/check/runner.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "core/error.hpp"
#include "core/file.hpp"

namespace troupe::gpu_check {
namespace {

using namespace std::chrono_literals;

std::vector<char*> pointers_to(test::Words& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

pid_t start(test::Words& words, const Environment& environment, const File& output) {
  test::Words variables = environment.entries();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, output.descriptor(), stream);
  pid_t id = 0;
  const int error = ::posix_spawnp(&id, words[0].c_str(), &actions, nullptr, pointers_to(words).data(),
                                   pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw RunError("cannot start {}: {}", words[0], std::generic_category().message(error));
  return id;
}

std::optional<int> status_by(pid_t id, Clock::time_point deadline) {
  int status = 0;
  while (::waitpid(id, &status, WNOHANG) == 0) {
    if (Clock::now() > deadline) return std::nullopt;
    std::this_thread::sleep_for(20ms);
  }
  return status;
}

// What went wrong, or nothing.
std::string await(pid_t id, Clock::time_point deadline) {
  const std::optional<int> status = status_by(id, deadline);
  if (!status) {
    // A job's ranks die with it. A process that is stuck in the driver may never end, so it is left behind.
    ::kill(id, SIGKILL);
    status_by(id, Clock::now() + 3s);
    return "was stopped at its time limit";
  }
  if (WIFSIGNALED(*status)) return fmt::format("was killed by signal {}", WTERMSIG(*status));
  return *status == 0 ? "" : fmt::format("exited with status {}", WEXITSTATUS(*status));
}

std::string_view last_lines(std::string_view text, int count) {
  for (size_t start = text.size(); start > 0; --start) {
    if (text[start - 1] == '\n' && count-- == 0) return text.substr(start);
  }
  return text;
}

}  // namespace

void Runner::require_time() const {
  if (Clock::now() >= deadline_) throw RunError("not run, as the stage is out of time; try it with --item");
}

// A GPU reports a fault at some later call, unless each launch waits for its kernel.
std::string Runner::run_on_gpu(const test::Words& words, std::chrono::seconds limit,
                               const test::Flags& variables) const {
  using test::operator|;
  try {
    return run(words, limit, variables);
  } catch (const RunError& error) {
    const std::string_view first = error.what();
    if (first.find("cudaError") == std::string_view::npos &&
        first.find("by signal") == std::string_view::npos)
      throw;
    const test::Flags locating{{"CUDA_LAUNCH_BLOCKING", "1"},
                               {"CUBLASLT_LOG_LEVEL", "1"},
                               {"CUDNN_LOGLEVEL_DBG", "2"},
                               {"CUDNN_LOGDEST_DBG", "stderr"},
                               {"NCCL_DEBUG", "INFO"}};
    std::string second = "passed, so the fault depends on timing";
    try {
      run(words, limit, variables | locating);
    } catch (const RunError& again) {
      second = again.what();
    }
    throw RunError("{}\nAgain, with blocking launches and the libraries' logs: {}", first, second);
  }
}

std::string Runner::run(test::Words words, std::chrono::seconds limit, const test::Flags& variables) const {
  constexpr int64_t longest_output = 256 << 10;
  require_time();
  Environment environment = environment_;
  for (const auto& [name, value] : variables) environment.set(name, value);
  const File file = File::unnamed(environment.temporary_folder());
  ::fcntl(file.descriptor(), F_SETFL, O_APPEND);
  const std::string fault = await(start(words, environment, file), std::min(deadline_, Clock::now() + limit));

  const int64_t size = file.size();
  std::string output(std::min(size, longest_output), '\0');
  file.read(size - std::ssize(output), output.data(), std::ssize(output));
  report_.log(fmt::format("{}", fmt::join(words, " ")), output + fault);
  if (fault.empty()) return output;
  throw RunError("{} {}\n{}", std::filesystem::path(words[0]).filename().string(), fault,
                 last_lines(output, 8));
}

}  // namespace troupe::gpu_check
