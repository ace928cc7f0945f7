#include <csignal>
#include <cstdio>

#include "api/cli/command_line.hpp"
#include "core/error.hpp"
#include "core/overloaded.hpp"

namespace {

constexpr int run_failed = 1;
constexpr int input_refused = 2;

int fail(int status, const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  using namespace troupe;
  // A file-size limit should give an error that names the file.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    std::visit(Overloaded{[](const PrintCommand& command) { fmt::print("{}", command.text); },
                          [](const WorkerArguments& arguments) { run_worker(arguments); },
                          [](const auto& command) { run_command(command, Environment::of_process()); }},
               parse_command_line({argv + 1, argv + argc}));
    return 0;
  } catch (const InputError& error) {
    return fail(input_refused, error);
  } catch (const std::exception& error) {
    return fail(run_failed, error);
  }
}
