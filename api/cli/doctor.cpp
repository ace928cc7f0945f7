#include <fmt/format.h>

#include "api/cli/commands.hpp"
#include "api/cli/demo_task.hpp"
#include "api/cli/json_output.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "job/setup/hardware.hpp"

namespace troupe {
namespace {

struct Finding {
  std::string subject;
  std::string state;
  std::string problem;  // With what to do about it. Empty if there is none.
};

using Findings = std::vector<Finding>;

void describe(const CudaSurvey& survey, const Environment& environment, Findings& findings) {
  const auto version = [](const std::string& text) { return text.empty() ? "not found" : text; };
  findings.push_back({"Driver", survey.driver.empty() ? "not found" : "supports CUDA " + survey.driver});
  findings.push_back({"CUDA", version(survey.runtime)});
  findings.push_back({"cuBLASLt", version(survey.cublas)});
  findings.push_back({"NCCL", version(survey.nccl)});
  findings.push_back({"cuDNN", version(survey.cudnn)});
  for (size_t index = 0; index < survey.gpus.size(); ++index) {
    const Gpu& gpu = survey.gpus[index];
    const std::string peers =
        gpu.peers.empty() ? "" : fmt::format(", claims peer access to {}", fmt::join(gpu.peers, ", "));
    findings.push_back({fmt::format("GPU {}", index),
                        fmt::format("{}, sm_{}, {:.1f} GiB of which {:.1f} are free{}", gpu.name,
                                    gpu.capability, static_cast<double>(gpu.memory) / 0x1p30,
                                    static_cast<double>(gpu.free_memory) / 0x1p30, peers)});
  }
  if (survey.problem.empty()) return;
  findings.push_back({"GPUs",
                      has_unusable_gpu(survey, environment) ? "none can be used, so jobs need --use_cpu"
                                                            : "none can be used, so jobs run on the CPU",
                      survey.problem});
}

// Two steps of the demo's model with ZeRO-3. Every link is tested on the way, and every kernel checked
// afresh.
JobResult try_job(bool use_cpu, DType dtype, const Environment& environment) {
  const TemporaryFolder work(environment.temporary_folder());
  write_untrained_model(work.path() / "model");
  write_rows(work.path() / "rows.jsonl", date_rows(8));
  GivenSettings given;
  const auto set = [&](const char* name, const std::string& value) {
    given[name] = {value, "troupe doctor"};
  };
  set("model_name_or_path", work.path() / "model");
  set("dataset_name", work.path() / "rows.jsonl");
  set("output_dir", work.path() / "out");
  set("use_cpu", use_cpu ? "true" : "false");
  set("bf16", dtype == DType::bf16 ? "true" : "false");
  set("fp16", dtype == DType::f16 ? "true" : "false");
  set("loss_scale", "128");
  set("gpu_self_check", "always");
  set("zero_stage", "3");
  set("per_device_train_batch_size", "1");
  set("gradient_accumulation_steps", "8");
  set("max_steps", "2");
  set("save_strategy", "no");
  set("max_restarts", "0");
  set("log_level", "error");
  set("disable_tqdm", "true");
  return train_on_console(given, environment);
}

Finding links_of(const JobResult& result) {
  Finding links{"Links", fmt::format("work {}", description_of(result.transport))};
  if (result.link_faults.empty()) return links;
  links.problem = fmt::format(
      "{}. Jobs fall back by themselves, and --gpu_transport {} saves them the wait. For full speed, {}",
      fmt::join(result.link_faults, "; then "), name_of(result.transport),
      result.transport == control::Transport::nccl_no_nvls
          ? "check the driver and nvidia-fabricmanager"
          : "update the driver, and turn off PCIe ACS and the IOMMU's translation");
  return links;
}

// Returns whether the GPUs can train in that type.
bool try_gpus(DType dtype, size_t gpus, const Environment& environment, Findings& findings) {
  const double tolerance = dtype == DType::f32 ? 1e-4 : 1e-2;
  const JobResult on_cpu = try_job(true, dtype, environment);
  JobResult on_gpus;
  try {
    on_gpus = try_job(false, dtype, environment);
  } catch (const std::runtime_error& error) {
    findings.push_back({"Training", fmt::format("a small job in {} failed", name_of(dtype)),
                        fmt::format("{}. NCCL_DEBUG=INFO and nvidia-smi -q may show more", error.what())});
    return false;
  }
  if (gpus > 1 && dtype == DType::f32) findings.push_back(links_of(on_gpus));
  for (const control::Note& note : on_gpus.notes)
    findings.push_back(note.is_warning ? Finding{"Kernels", "one takes a slower path", note.text}
                                       : Finding{"Kernels", note.text});

  const bool agrees = std::abs(on_gpus.train_loss / on_cpu.train_loss - 1) <= tolerance;
  findings.push_back(
      {"Training",
       fmt::format("in {}, a small job has the loss {:.6f} on GPUs and {:.6f} on the CPU, with {} slow calls",
                   name_of(dtype), on_gpus.train_loss, on_cpu.train_loss, on_gpus.slow_calls),
       agrees ? ""
              : "they should agree; try each GPU alone with CUDA_VISIBLE_DEVICES, and use_cpu meanwhile"});
  return agrees;
}

void print(const Findings& findings, bool json) {
  Json all = Json::array();
  for (const Finding& finding : findings) {
    all.push_back({{"subject", finding.subject},
                   {"state", finding.state},
                   {"problem", finding.problem.empty() ? Json() : Json(finding.problem)}});
    if (json) continue;
    fmt::print("{:<10}{}\n", finding.subject, finding.state);
    if (!finding.problem.empty()) fmt::print("{:<10}problem: {}\n", "", finding.problem);
  }
  if (json) print_json({{"findings", all}});
}

}  // namespace

void run_command(const DoctorCommand& command, const Environment& environment) {
  Findings findings{{"CPU", fmt::format("cores available: {}", available_cores())}};
  const CudaSurvey survey = survey_gpus(this_program(), environment);
  describe(survey, environment, findings);
  bool sound = true;
  if (survey.problem.empty()) {
    const bool has_bf16 =
        std::ranges::all_of(survey.gpus, [](const Gpu& gpu) { return gpu.capability >= 80; });
    for (const DType dtype : {DType::f32, has_bf16 ? DType::bf16 : DType::f16})
      sound = sound && try_gpus(dtype, survey.gpus.size(), environment, findings);
  }
  print(findings, command.json);
  if (!sound) throw RunError("the GPUs cannot be trusted to train");
}

}  // namespace troupe
