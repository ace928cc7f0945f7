// The program behind `run`: finds the GPUs, and shares the time among the stages.
#include <algorithm>
#include <cstdio>

#include "actors/service/hardware.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/process.hpp"
#include "tests/cuda/check/stages.hpp"

namespace troupe::gpu_check {
namespace {

constexpr int something_failed = 1;
constexpr int nothing_checked = 2;

struct PlannedStage {
  std::string_view name;
  void (*check)(const Stage&);
  int percent;  // The share of the time that earlier stages must leave to it.
};

std::vector<PlannedStage> choose_stages(const std::string& only) {
  std::vector<PlannedStage> stages{{"doctor", check_doctor, 10},
                                   {"kernels", check_kernels, 20},
                                   {"parity", check_parity, 10},
                                   {"groups", check_groups, 15},
                                   {"speed", check_speed, 45}};
  std::erase_if(stages, [&](const PlannedStage& stage) { return !only.empty() && stage.name != only; });
  if (stages.empty()) throw InputError("--only {} is not a stage; --help lists them", only);
  return stages;
}

Environment environment_for(const Options& options) {
  Environment environment = Environment::of_process();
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
  const std::chrono::milliseconds time = std::chrono::seconds(options.seconds);
  const std::vector<PlannedStage> stages = choose_stages(options.only);
  const Environment environment = environment_for(options);
  Report report(options.output);
  report.say(fmt::format("troupe's GPU check, built from revision {}", options.revision));
  const CudaSurvey survey = survey_gpus(options.troupe, environment);
  describe(options, environment, survey, report);
  if (!survey.problem.empty()) {
    report.say(fmt::format("\nNothing was checked, as there is no device: {}", survey.problem));
    return nothing_checked;
  }

  int percent_reserved = 0;
  for (const PlannedStage& stage : stages) percent_reserved += stage.percent;
  for (const PlannedStage& stage : stages) {
    percent_reserved -= stage.percent;
    const Clock::time_point deadline = start + time * (100 - percent_reserved) / 100;
    report.say(fmt::format("\n== {}", stage.name));
    try {
      const TemporaryFolder work(environment.temporary_folder());
      stage.check({options, survey.gpus, report, {report, environment, deadline}, work.path()});
    } catch (const std::exception& error) {
      report.item("setting up", [&]() -> std::string { throw RunError("{}", error.what()); });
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
