#include "job/setup/job_estimate.hpp"

#include "core/error.hpp"
#include "job/rewards/job_rewards.hpp"
#include "job/setup/job_summary.hpp"
#include "job/setup/objective_workload.hpp"
#include "job/setup/speed_settings.hpp"
#include "model/plan/rank_plan.hpp"

namespace troupe {
namespace {

JobRequest for_planning(JobRequest request) {
  request.only_plans = true;
  request.launch.machines = parse_settings(request.settings).num_machines;
  return request;
}

}  // namespace

JobEstimate::JobEstimate(const JobRequest& request, JobObserver& observer) {
  const JobSetup setup(for_planning(request), observer.log());
  resolved = setup.resolved;
  settings = setup.settings;
  JobInputs inputs(settings, request,
                   {.scratch = request.environment.temporary_folder(), .need = Need::shapes}, observer);
  // A job that describes its devices may be meant for another host.
  MemoryLimit limit = MemoryLimit::of(setup);
  if (limit.device_is_given) limit.host = MemoryLimit::none;
  limit.reserve(reward_model_bytes(setup, request, request.environment.temporary_folder(), observer));
  const Workload workload = with_largest_sampler(inputs.workload_for(settings), inputs, settings, limit);
  const StepSchedule schedule(settings, workload);
  if (inputs.needs.classes == 0) setup.report_defaults(observer.log());
  parameters = inputs.parameters.count();
  global_batch = schedule.global_batch();
  if (inputs.rows || settings.max_steps > 0) steps = schedule.steps();
  summary = {fmt::format("{}, in {}", model_line(settings, inputs), name_of(settings.dtype())),
             inputs.rows ? data_line(settings, inputs, workload)
                         : fmt::format("Data:   not given, so every row is taken to have {} tokens",
                                       inputs.assumed_length(settings)),
             layout_line(settings), batch_line(settings, schedule, steps.has_value())};
  if (workload.sampler.sequences > 0) summary.push_back(sampler_line(workload));

  memory = largest_memory(inputs.model, settings, workload, limit.capability);
  objection = limit.objection_to(memory);
  if (objection) {
    advice_on_length = inputs.advice_on_length(settings);
    proposals = propose_layouts(inputs, settings, workload, limit);
  } else if (limit.capability > 0) {
    resolved.merge(
        speed_settings_for(inputs.model, settings, workload, limit.usable_on_device() - memory.on_device()));
    settings = parse_settings(resolved);
    memory = largest_memory(inputs.model, settings, workload, limit.capability);
  }
  host_memory = limit.on_host(memory) * limit.ranks_on_host;
  step = StepEstimate::of(RankPlan(inputs.model, settings, workload, 0), settings, workload,
                          AssumedRates::of(settings, limit));
}

}  // namespace troupe
