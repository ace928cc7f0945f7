#include "actors/service/job_forecast.hpp"

#include "actors/service/job_summary.hpp"
#include "config/resolution.hpp"
#include "core/error.hpp"
#include "io/data/batch.hpp"
#include "model/plan/rank_plan.hpp"
#include "model/plan/traffic.hpp"

namespace troupe {
namespace {

// Looking for GPUs takes time, and is needless if the settings describe them. Planning never insists on one.
JobRequest for_planning(JobRequest request, const GivenSettings& expanded) {
  GivenSettings& given = request.settings = expanded;
  const Settings settings = parse_settings(given);
  if (settings.use_cpu == false) given.erase("use_cpu");
  if (given.contains("num_processes") && !settings.device_memory.empty())
    given["use_cpu"] = {"true", "troupe plan"};
  request.launch.machines = settings.num_machines;
  return request;
}

std::map<GroupKind, int64_t> traffic_of(const RankPlan& plan, const Mesh& mesh, const Workload& workload,
                                        int64_t micro_batches) {
  std::map<GroupKind, int64_t> bytes;
  const auto add = [&](const Plan& lanes, int64_t times) {
    for (const auto& [group, call] : planned_calls(plan.training.tape, lanes, plan.sharding))
      bytes[group] += times * bytes_sent(call, 0, mesh.axis(group, 0).size);
  };
  add(plan.training.earlier, micro_batches - 1);
  add(plan.training.last, 1);
  if (mesh.axis(GroupKind::batch, 0).size > 1)
    bytes[GroupKind::batch] =
        micro_batches * BatchLayout(workload.train_capacity.widened(workload.eval_capacity)).elements() *
        size_of(DType::i32);
  return bytes;
}

}  // namespace

JobForecast::JobForecast(const JobRequest& request, JobObserver& observer) {
  const GivenSettings expanded = expand_settings(request.settings);
  const JobSetup setup(for_planning(request, expanded), observer.log());
  resolved = setup.resolved;
  resolved.erase("use_cpu");
  if (expanded.contains("use_cpu")) resolved["use_cpu"] = expanded.at("use_cpu");
  settings = parse_settings(resolved);
  JobInputs inputs(settings, request, request.environment.temporary_folder(), observer, Need::shapes);
  const Workload workload = inputs.workload_for(settings);
  const Timetable timetable(settings, workload);
  parameters = inputs.parameters.count();
  global_batch = timetable.global_batch();
  if (inputs.rows || settings.max_steps > 0) steps = timetable.steps();
  summary = {fmt::format("{}, in {}", model_line(settings, inputs), name_of(settings.dtype())),
             inputs.rows ? data_line(settings, workload)
                         : fmt::format("Data:   not given, so every row is taken to have {} tokens",
                                       settings.max_length),
             layout_line(settings), batch_line(settings, timetable, steps.has_value())};

  const RankPlan plan(inputs.model, settings, workload, 0);
  memory = largest_memory(inputs.model, settings, workload);
  bytes_per_step = traffic_of(plan, setup.mesh, workload, timetable.training_deal(1).micro_batches());

  // A job that describes its devices may be meant for another host.
  MemoryLimit limit = MemoryLimit::of(setup);
  if (!settings.device_memory.empty()) limit.host = MemoryLimit::none;
  objection = limit.objection_to(memory);
  if (objection || !settings.device_memory.empty())
    proposals = propose_layouts(inputs, settings, workload, limit);
}

}  // namespace troupe
