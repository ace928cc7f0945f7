#include "tests/cuda/check/stages.hpp"

#include <sstream>
#include "core/error.hpp"

namespace troupe::gpu_check {

test::Words Stage::training(const test::Flags& flags) const {
  using test::operator|;
  test::Words words = test::command(
      "train", flags | test::Flags{{"logging_steps", "1"},
                                   {"save_strategy", flags.contains("save_steps") ? "steps" : "no"},
                                   {"max_restarts", "0"},
                                   {"overwrite_output_dir", "true"}});
  words.insert(words.begin(), options.troupe);
  words.emplace_back("--json");
  return words;
}

// cuDNN is right to leave dropout to troupe's own kernels.
std::string Stage::train(const test::Flags& flags, std::chrono::seconds limit) const {
  const std::string output = runner.run_on_gpu(training(flags), limit);
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    const auto has = [&](std::string_view text) { return line.find(text) != std::string::npos; };
    if (has("self-check") || has("Starting again") || (has("does not use cuDNN") && !has("dropout")) ||
        (has("\"slow_calls\":") && !has("\"slow_calls\": 0") && !has("\"slow_calls\":0")))
      throw RunError("the job fell back: {}{}", line, lines_starting(output, {"warning:"}));
  }
  return lines_starting(output, {"Note:"});
}

}  // namespace troupe::gpu_check
