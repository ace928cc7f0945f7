// What explains a speed, and what changes it: a profile, other kinds of job, and a sweep of the settings.
#include "tests/cuda/check/profile.hpp"
#include "tests/cuda/check/speed_job.hpp"

namespace troupe::gpu_check {
namespace {

using test::Flags;

// The default micro-batch, where it fits.
int64_t usual_rows(const SpeedJob& job) { return std::min<int64_t>(job.own_rows(), 8); }

std::vector<int64_t> short_rows(const Stage& stage) {
  return stage.options.tiny ? std::vector<int64_t>{5, 2, 3}
                            : std::vector<int64_t>{131, 402, 64, 200, 90, 277, 159};
}

const Flags lora{{"use_peft", "true"}, {"lora_target_modules", "all-linear"}};

void profile(const Stage& stage, SpeedJob job, const std::string& what, Flags flags) {
  stage.report.item(job.title(what, usual_rows(job)), [&] {
    flags["trace"] = stage.work / "trace.json";
    job.run_troupe(usual_rows(job), flags);
    return describe_profile(flags["trace"], SpeedJob::warm_up_steps);
  });
}

// Each variant is compared with the first one that ran.
class Variants {
 public:
  explicit Variants(const Stage& stage) : stage_(stage) {}

  void measure(SpeedJob job, const std::string& what, const Flags& flags = {}) {
    stage_.report.item(job.title(what, usual_rows(job)), [&] {
      const Measured measured = job.run_troupe(usual_rows(job), flags);
      if (stage_.options.tiny) return std::string();
      if (!first_) first_ = {what, measured.tokens_per_second};
      return fmt::format("{}; {:.3f} times the speed of {}", job.figures(measured),
                         measured.tokens_per_second / first_->second, first_->first);
    });
  }

 private:
  const Stage& stage_;
  std::optional<std::pair<std::string, double>> first_;
};

}  // namespace

void check_profile(const Stage& stage) {
  stage.report.say(
      "A trace puts two events around each kernel, so these steps are slower than those of `speed`.");
  const Shape& smallest = speed_shapes(stage).front();
  for (const Shape& shape : speed_shapes(stage)) profile(stage, {stage, shape}, "full rows", {});
  profile(stage, {stage, smallest}, "own attention", {{"gpu_attention", "own"}});
  profile(stage, {stage, smallest, short_rows(stage)}, "LoRA on short rows", lora);
}

void check_workloads(const Stage& stage) {
  const Shape& shape = speed_shapes(stage).front();
  Shape odd = shape;
  odd.name = "the same with one more token";
  ++odd.vocabulary;
  Variants variants(stage);
  variants.measure({stage, shape}, "full rows");
  variants.measure({stage, shape, short_rows(stage)}, "short uneven rows");
  variants.measure({stage, shape, short_rows(stage)}, "packing", {{"packing", "true"}});
  variants.measure({stage, shape}, "LoRA", lora);
  variants.measure({stage, shape, short_rows(stage)}, "LoRA on short rows", lora);
  variants.measure({stage, shape}, "QLoRA", test::operator|(lora, {{"load_in_4bit", "true"}}));
  variants.measure({stage, odd}, "an odd vocabulary");

  SpeedJob job(stage, shape);
  stage.report.item(job.title("the self-check's time", usual_rows(job)), [&] {
    const auto seconds = [&](const char* mode) {
      return job.run_troupe(usual_rows(job), {{"gpu_self_check", mode}}).seconds;
    };
    const double without = seconds("never");
    const double with = seconds("always");
    return stage.options.tiny
               ? ""
               : fmt::format("the job takes {:.1f} s with it, and {:.1f} s without", with, without);
  });
}

// The larger model's wider heads matter only to attention.
void check_sweep(const Stage& stage) {
  using Setting = std::pair<std::string, std::string>;
  for (const Shape& shape : speed_shapes(stage)) {
    std::vector<Setting> settings{{"gpu_attention", "own"}};
    if (stage.capability() >= 80) settings.emplace_back("gpu_attention", "cudnn");
    if (&shape == &speed_shapes(stage).front()) {
      settings.insert(settings.end(), {{"full_determinism", "true"},
                                       {"matmul_workspace_mib", "4"},
                                       {"matmul_workspace_mib", "128"},
                                       {"head_chunk_size", "1024"},
                                       {"head_chunk_size", "8192"},
                                       {"keep_activations", "false"}});
    }
    Variants variants(stage);
    variants.measure({stage, shape}, "the defaults");
    for (const auto& [name, value] : settings)
      variants.measure({stage, shape}, fmt::format("{} {}", name, value), {{name, value}});
  }
}

}  // namespace troupe::gpu_check
