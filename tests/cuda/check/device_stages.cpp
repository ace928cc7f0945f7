// The doctor, and the kernels' tests.
#include <algorithm>
#include <atomic>
#include <sstream>
#include <thread>

#include "core/error.hpp"
#include "tests/cuda/check/stages.hpp"

namespace troupe::gpu_check {
namespace {

using namespace std::chrono_literals;

// GoogleTest lists each suite as "Name.", perhaps with a remark, and its tests indented below.
test::Words list_suites(const Stage& stage) {
  test::Words suites;
  std::istringstream lines(stage.runner.run({stage.options.kernel_tests, "--gtest_list_tests"}, 30s));
  for (std::string line; std::getline(lines, line);) {
    const std::string first_word = line.substr(0, line.find(' '));
    if (first_word.ends_with('.')) suites.push_back(first_word);
  }
  if (suites.empty()) throw RunError("the program lists no test");
  return suites;
}

// Which library takes which call is worth reporting for cuDNN alone, whose tests pass on either path.
std::string run_suite(const Stage& stage, const std::string& suite) {
  const std::string output = stage.runner.run({stage.options.kernel_tests, "--gtest_filter=" + suite + "*"},
                                              120s, {{"RC_PARAMS", "seed=1"}});
  return suite.starts_with("Cudnn") ? lines_starting(output, {"note:"}) : "";
}

}  // namespace

void check_doctor(const Stage& stage) {
  stage.report.item("troupe doctor", [&] { return stage.runner.run({stage.options.troupe, "doctor"}, 90s); });
}

// A fault spoils its process's GPU context, so each suite has its own. A few run at once, since the
// references on the CPU take most of the time.
void check_kernels(const Stage& stage) {
  test::Words suites;
  stage.report.item("the list of kernel tests", [&] {
    suites = list_suites(stage);
    return fmt::format("{} suites", suites.size());
  });
  // The slowest start first.
  std::stable_partition(suites.begin(), suites.end(),
                        [](const std::string& suite) { return suite.ends_with("Attention."); });
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> workers(std::clamp(available_cores() / 2, 1, 6));
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (size_t index = next++; index < suites.size(); index = next++)
        stage.report.item(suites[index] + "*", [&] { return run_suite(stage, suites[index]); });
    });
  }
}

}  // namespace troupe::gpu_check
