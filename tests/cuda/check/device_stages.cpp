// The doctor, and the kernels' tests, alone and under compute-sanitizer.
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

// The cases themselves fail if a kernel falls back.
std::string run_suite(const Stage& stage, const std::string& suite) {
  const std::string output = stage.runner.run_on_gpu(
      {stage.options.kernel_tests, "--gtest_filter=" + suite + "*"}, 180s, {{"RC_PARAMS", "seed=1"}});
  if (output.find("[       OK ]") == std::string::npos && output.find("[  SKIPPED ]") != std::string::npos)
    throw Skipped("it does not apply to this GPU");
  return "";
}

}  // namespace

void check_doctor(const Stage& stage) {
  stage.report.item("troupe doctor", [&] {
    std::string output = stage.runner.run_on_gpu({stage.options.troupe, "doctor"}, 180s);
    if (output.find("problem:") != std::string::npos) throw RunError("{}", output);
    return output;
  });
}

// Attention gets three of its tools, and troupe's other kernels the check of memory.
void check_sanitizer(const Stage& stage) {
  for (const auto& [tool, tests] : {std::pair{"memcheck", "FlashAttention.*"},
                                    {"racecheck", "FlashAttention.*"},
                                    {"synccheck", "FlashAttention.*"},
                                    {"memcheck", "-*Attention*:*Matmul*"}}) {
    stage.report.item(fmt::format("{} on the kernel tests {}", tool, tests), [&, tool = tool, tests = tests] {
      if (stage.options.sanitizer.empty()) throw Skipped("compute-sanitizer is not installed");
      const std::string output = stage.runner.run(
          {stage.options.sanitizer, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no",
           "--print-limit", "5", stage.options.kernel_tests, fmt::format("--gtest_filter={}", tests)},
          200s, {{"RC_PARAMS", "seed=1 max_success=10"}});
      return lines_starting(output, {"========= ERROR SUMMARY", "========= RACECHECK SUMMARY"});
    });
  }
}

// A fault spoils its process's GPU context, so each suite has its own. A few run at once, since the
// references on the CPU take most of the time.
void check_kernels(const Stage& stage) {
  test::Words suites;
  stage.report.step("the list of kernel tests", [&] {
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
