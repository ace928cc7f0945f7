// The program behind `run`: finds the GPUs, and runs the stages.
#include <algorithm>
#include <cstdio>

#include "config/setting_value.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/process.hpp"
#include "job/setup/hardware.hpp"
#include "tests/cuda/check/stages.hpp"

namespace troupe::gpu_check {
namespace {

constexpr int something_failed = 1;
constexpr int nothing_checked = 2;

struct PlannedStage {
  std::string_view name;
  void (*check)(const Stage&);
};

// In the order in which they are worth a rented machine's time.
constexpr std::array<PlannedStage, 14> all_stages{{{"doctor", check_doctor},
                                                   {"kernels", check_kernels},
                                                   {"parity", check_parity},
                                                   {"speed", check_speed},
                                                   {"families", check_family_parity},
                                                   {"objectives", check_objectives},
                                                   {"steps", check_steps},
                                                   {"family-speed", check_family_speed},
                                                   {"profile", check_profile},
                                                   {"workloads", check_workloads},
                                                   {"sweep", check_sweep},
                                                   {"compile", check_compile},
                                                   {"groups", check_groups},
                                                   {"sanitizer", check_sanitizer}}};

std::vector<PlannedStage> choose_stages(const std::string& only) {
  if (only.empty()) return {all_stages.begin(), all_stages.end()};
  std::vector<PlannedStage> stages;
  for (const std::string& name : items_of("--only", {only, "the command line"})) {
    const auto* stage = std::ranges::find(all_stages, name, &PlannedStage::name);
    if (stage == all_stages.end()) throw InputError("--only {} is not a stage; --help lists them", name);
    stages.push_back(*stage);
  }
  return stages;
}

// The check starts with no verdicts, and leaves none behind.
Environment environment_for(const Options& options, const std::filesystem::path& cache) {
  Environment environment = Environment::of_process();
  environment.set("XDG_CACHE_HOME", cache);
  environment.set("TROUPE_CUDA_MODULE", options.module);
  environment.set("HF_HUB_OFFLINE", "1");
  if (!environment.get("NCCL_DEBUG")) environment.set("NCCL_DEBUG", "WARN");
  return environment;
}

void describe(const Options& options, const Environment& environment, const CudaSurvey& survey,
              Report& report) {
  const auto version = [](const std::string& text) { return text.empty() ? "not found" : text; };
  report.say(fmt::format("Module:    {}", options.module));
  report.say(fmt::format("Path:      {}", environment.get("LD_LIBRARY_PATH").value_or("the system's")));
  report.say(fmt::format("Libraries: driver {}, cuBLASLt {}, NCCL {}, cuDNN {}", version(survey.driver),
                         version(survey.cublas), version(survey.nccl), version(survey.cudnn)));
  for (const Gpu& gpu : survey.gpus) report.say(fmt::format("GPU:       {}", gpu.name));
  if (options.tiny) report.say("This is a rehearsal on tiny models.");
}

int run(const Options& options) {
  const Clock::time_point start = Clock::now();
  const std::vector<PlannedStage> stages = choose_stages(options.only);
  const TemporaryFolder cache(Environment::of_process().temporary_folder());
  const Environment environment = environment_for(options, cache.path());
  Report report(options.output, options.item);
  report.say(fmt::format("troupe's GPU check, built from revision {}", options.revision));
  const CudaSurvey survey = survey_gpus(options.troupe, environment);
  describe(options, environment, survey, report);
  if (!survey.problem.empty()) {
    report.say(fmt::format("\nNothing was checked, as there is no device: {}", survey.problem));
    return nothing_checked;
  }

  for (const PlannedStage& stage : stages) {
    const Clock::time_point deadline = Clock::now() + std::chrono::seconds(options.seconds);
    report.say(fmt::format("\n== {}", stage.name));
    try {
      const TemporaryFolder work(environment.temporary_folder());
      stage.check({options, survey.gpus, report, {report, environment, deadline}, work.path()});
    } catch (const std::exception& error) {
      report.step("setting up", [&]() -> std::string { throw RunError("{}", error.what()); });
    }
  }
  report.say(
      fmt::format("\nThe check took {:.0f} s.", std::chrono::duration<double>(Clock::now() - start).count()));
  return report.conclude() ? 0 : something_failed;
}

}  // namespace
}  // namespace troupe::gpu_check

int main(int argc, char** argv) {
  using namespace troupe::gpu_check;
  troupe::harden_process();
  try {
    const Options options = parse_options({argv + 1, argv + argc});
    if (!options.help) return run(options);
    fmt::print("{}", usage());
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return nothing_checked;
  }
}
