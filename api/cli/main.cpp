#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "api/cli/command_line.hpp"
#include "api/cli/error_output.hpp"
#include "api/cli/interruption.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/overloaded.hpp"
#include "core/process.hpp"

namespace {

constexpr int run_failed = 1;
constexpr int input_refused = 2;

// SIGPIPE is ignored for the sake of sockets and child processes. When a reader such as `head` has seen
// enough, the program ends as any other would.
void end_if_output_is_unread() {
  pollfd output{.fd = STDOUT_FILENO};
  if (std::ferror(stdout) == 0 || ::poll(&output, 1, 0) != 1 || (output.revents & POLLERR) == 0) return;
  std::signal(SIGPIPE, SIG_DFL);
  std::raise(SIGPIPE);
}

int fail(int status, const std::exception& error) {
  troupe::ErrorOutput().write(fmt::format("error: {}\n", error.what()));
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  using namespace troupe;
  harden_process();
  const Environment environment = Environment::of_process();
  try {
    std::visit(Overloaded{[](const PrintCommand& command) { fmt::print("{}", command.text); },
                          [&](const WorkerArguments& arguments) { run_worker(arguments, environment); },
                          [&](const SurveyArguments& arguments) { run_survey(arguments, environment); },
                          [](const ReaderArguments& arguments) { run_reader(arguments); },
                          [&](const ScorerArguments& arguments) { run_scorer(arguments, environment); },
                          [&](const auto& command) { run_command(command, environment); }},
               parse_command_line({argv + 1, argv + argc}));
    if (std::fflush(stdout) != 0) throw RunError("cannot write to standard output: {}", system_reason());
    return 0;
  } catch (const Signalled& signalled) {
    // Dying of the signal tells a calling script to stop too.
    ErrorOutput().write("Interrupted.\n");
    std::raise(signalled.signal);
    return run_failed;
  } catch (const InputError& error) {
    return fail(input_refused, error);
  } catch (const std::exception& error) {
    end_if_output_is_unread();
    return fail(run_failed, error);
  }
}
