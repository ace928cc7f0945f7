#include "tests/cuda/check/options.hpp"

#include <charconv>
#include <map>

#include "core/error.hpp"

namespace troupe::gpu_check {

Options parse_options(std::span<char* const> words) {
  Options options;
  std::string seconds = std::to_string(options.seconds);
  const std::map<std::string_view, bool*> switches{{"--tiny", &options.tiny}, {"--help", &options.help}};
  const std::map<std::string_view, std::string*> texts{
      {"--output", &options.output},
      {"--only", &options.only},
      {"--item", &options.item},
      {"--sanitizer", &options.sanitizer},
      {"--seconds", &seconds},
      {"--revision", &options.revision},
      {"--troupe", &options.troupe},
      {"--kernel_tests", &options.kernel_tests},
      {"--module", &options.module},
      {"--python", &options.python},
      {"--python_library_path", &options.python_library_path},
      {"--peer", &options.peer}};
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view name = words[i];
    if (switches.contains(name)) {
      *switches.at(name) = true;
      continue;
    }
    if (!texts.contains(name)) throw InputError("{} is not an option; --help lists them", name);
    if (++i == words.size()) throw InputError("{} needs a value", name);
    *texts.at(name) = words[i];
  }
  const char* end = seconds.data() + seconds.size();
  const std::from_chars_result read = std::from_chars(seconds.data(), end, options.seconds);
  if (read.ec != std::errc() || read.ptr != end || options.seconds < 1)
    throw InputError("--seconds {} is not a positive whole number", seconds);
  return options;
}

std::string_view usage() {
  return R"(Checks troupe on this machine's GPUs, goes on past failures, and writes a report.

  --output FOLDER  Receives report.txt, log.txt and trace.json. The default is gpu-check-report.
  --only STAGES    Run these, with commas between them: doctor, kernels, parity, speed, families, objectives,
                   steps, family-speed, profile, workloads, sweep, compile, groups and sanitizer.
  --item TEXT      Run only the items whose names hold this text.
  --seconds N      The time for each stage. The default is 450.
  --tiny           Rehearse on tiny models, with PyTorch on the CPU. No speed is reported.
  --module FILE    Check this CUDA module instead of the archive's; `rebuild` makes one.

PYTHON names the interpreter whose PyTorch and NVIDIA wheels are used; the default is python3.
The exit status is 0 if nothing failed, 1 if something did, and 2 if nothing could be checked.
)";
}

}  // namespace troupe::gpu_check
