#include "actors/supervisor/verify_job.hpp"

#include <spdlog/logger.h>

#include "actors/rank/gradient_dump.hpp"
#include "actors/supervisor/run_job.hpp"
#include "config/rate_schedule.hpp"
#include "config/settings_notes.hpp"
#include "core/error.hpp"
#include "job/setup/elastic_layout.hpp"
#include "model/families/families.hpp"
#include "model/plan/rank_plan.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

using Changes = std::map<std::string, std::string>;

JobRequest changed(JobRequest request, const Changes& changes) {
  for (const auto& [name, text] : changes) request.settings[name] = {text, "troupe verify"};
  return request;
}

// A warm-up would leave the weights almost where they are, and so the update unchecked.
JobRequest shortened(JobRequest request, const JobSetup& setup, int64_t steps) {
  request.settings = unreported(setup.given);
  if (const auto ids = setup.resolved.find(note_name(NoteKind::pending, "gpu_ids"));
      ids != setup.resolved.end())
    request.settings.insert(*ids);
  for (const char* name : {"eval_dataset_name", "eval_steps", "eval_on_start", "load_best_model_at_end",
                           "early_stopping_patience", "push_to_hub", "trace", "report_to",
                           "resume_from_checkpoint", "warmup_steps", "warmup_ratio", "min_processes"})
    request.settings.erase(name);
  // DeepSpeed's schedules cannot do without a warm-up.
  if (has_deepspeed_schedule(setup.settings))
    request = changed(request, {{"lr_scheduler_type", "constant"}, {"lr_scheduler_kwargs", ""}});
  return changed(request, {{"max_steps", std::to_string(steps)},
                           {"eval_strategy", "no"},
                           {"save_strategy", "no"},
                           {"max_restarts", "0"},
                           {"logging_steps", "1"},
                           {"save_dtype", "float32"}});
}

// One row at a time takes the least memory.
JobRequest on_one_rank(JobRequest request, const JobSetup& setup) {
  const int64_t global_batch = global_batch_for(setup.settings);
  if (global_batch > 1 << 20)
    throw InputError("a global batch of {} rows is too large to verify; lower {}", global_batch,
                     setup.settings.global_batch_size ? "global_batch_size" : "gradient_accumulation_steps");
  request.settings = with_fixed_steps(std::move(request.settings));
  for (const char* name : {"activation_offloading", "mlp_tile_size"}) request.settings.erase(name);
  return changed(request, {{"num_processes", "1"},
                           {"tensor_parallel_size", "1"},
                           {"sequence_parallel_size", "1"},
                           {"expert_parallel_size", "1"},
                           {"zero_stage", "0"},
                           {"gradient_checkpointing", "false"},
                           {"offload_optimizer_device", "none"},
                           {"offload_param_device", "none"},
                           {"per_device_train_batch_size", "1"},
                           {"per_device_eval_batch_size", "1"}});
}

double default_tolerance(const Settings& settings) {
  return settings.bf16 == true ? 0.1 : settings.fp16 ? 0.02 : 1e-3;
}

// Says why the model is too large for these runs, if it is.
std::optional<std::string> objection_to(const Model& model, const std::vector<JobSetup>& runs,
                                        JobInputs& inputs, const fs::path& work) {
  for (const JobSetup& run : runs) {
    const RankPlan plan(model, run.settings, inputs.workload_for(run.settings), 0);
    MemoryUse use = planned_memory(plan, run.settings, run.capability());
    for (const Unit& unit : plan.trained_units())
      use.buffers += plan.sharding.parts(unit).largest() * size_of(DType::f32);
    if (std::optional<std::string> objection = MemoryLimit::of(run).objection_to(use)) return objection;
  }
  const int64_t copies = std::ssize(runs) * (runs[0].settings.max_steps + 1) + 1;
  const double needed = static_cast<double>(copies) *
                            static_cast<double>(parameters_of(model).trained_count() * size_of(DType::f32)) +
                        static_cast<double>(std::ssize(runs) * inputs.outline(DType::f32).unchanged_bytes());
  if (needed < 0.8 * static_cast<double>(fs::space(work).available)) return std::nullopt;
  return fmt::format("the gradients would fill {}; TMPDIR can name another folder",
                     work.parent_path().string());
}

void record(const RunRecord& run, const JobRequest& job, const std::vector<TensorInfo>& tensors,
            int64_t steps, JobObserver& observer) {
  for (int64_t step = 1; step <= steps; ++step) {
    const fs::path folder = GradientDump::folder_of(run.gradients(), step);
    fs::create_directories(folder);
    TensorFiles::create(folder, tensors);
  }
  JobRequest request = changed(job, {{"output_dir", run.model()}});
  request.gradient_folder = run.gradients();
  run_job(request, observer);
}

}  // namespace

Verdict verify_job(const JobRequest& request, const VerifyOptions& options, JobObserver& observer) {
  const TemporaryFolder work(request.environment.temporary_folder());
  const JobSetup given(request, observer.log());
  JobRequest own = shortened(request, given, options.steps);
  JobRequest plain = on_one_rank(own, given);
  const std::vector<JobSetup> runs{{own, observer.log()}, {plain, observer.log()}};
  JobInputs inputs(runs[0].settings, own, {work.path()}, observer);

  if (given.settings.scales_loss_dynamically())
    observer.log().info("If every step overflows, raise --steps or lower initial_scale_power");

  Verdict verdict;
  verdict.layers = verdict.model_layers = language_config(inputs.config).layers();
  const auto model = [&] { return inputs.cut_to(verdict.layers); };
  while (const std::optional<std::string> objection = objection_to(model(), runs, inputs, work.path())) {
    if (verdict.layers == 1)
      throw InputError("the job cannot be verified even with one layer: {}. A lower max_length may do",
                       *objection);
    observer.log().info("With {} layers, {}", verdict.layers, *objection);
    own.layers = plain.layers = verdict.layers /= 2;
  }

  const ComparisonRules rules{parameters_of(model()).tensors(), work.path() / "start",
                              options.tolerance.value_or(default_tolerance(given.settings)),
                              given.settings.moments() > 0, given.settings.pure_bf16};
  TensorFiles::create(rules.start, rules.tensors);
  inputs.starting_weights().copy_to(TensorFiles(rules.start, TensorFiles::Access::write));
  const RunRecord actual{work.path() / "layout"};
  const RunRecord expected{work.path() / "one-rank"};
  // Rounding may change a sampled token, and all that follows it.
  std::vector<control::Generation> generations;
  own.generations = plain.generations = &generations;
  observer.log().info("Running the job's own layout");
  record(actual, own, rules.tensors, options.steps, observer);
  observer.log().info("Running on one rank");
  record(expected, plain, rules.tensors, options.steps, observer);
  verdict.comparison = compare_runs(actual, expected, rules);
  if (verdict.comparison.steps == 0 && !verdict.comparison.first_beyond)
    throw RunError(
        "no gradient could be compared, since the first steps overflowed; lower initial_scale_power");
  return verdict;
}

}  // namespace troupe
