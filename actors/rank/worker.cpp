#include "actors/rank/worker.hpp"

#include <fmt/format.h>

#include "actors/rank/gradient_dump.hpp"
#include "actors/rank/rank.hpp"
#include "actors/rank/remembered_trials.hpp"
#include "actors/rank/state_progress.hpp"
#include "actors/rank/trainer.hpp"
#include "comm/call_log.hpp"
#include "comm/control/supervisor_link.hpp"
#include "comm/cuda_module.hpp"
#include "comm/large_groups.hpp"
#include "comm/link_check.hpp"
#include "comm/staged_group.hpp"
#include "comm/tcp/tcp_group.hpp"
#include "core/cpu/cpu_device.hpp"
#include "core/device_error.hpp"
#include "core/metronome.hpp"
#include "core/pace_meter.hpp"
#include "core/process.hpp"
#include "kernels/cpu/cpu_kernels.hpp"
#include "model/plan/rank_plan.hpp"

namespace troupe {
namespace {

class Worker {
 public:
  Worker(SupervisorLink& link, CallLog& calls, KernelWatch& watch, int64_t rank,
         const Environment& environment)
      : link_(link),
        calls_(calls),
        index_(rank),
        assignment_(link.ask_for_assignment()),
        settings_(parse_settings(assignment_.settings)),
        cpu_({.threads =
                  assignment_.gpu && !settings_.offloads_state() ? 1 : static_cast<int>(assignment_.threads),
              .trace = trace(),
              .watch = &watch}),
        cpu_kernels_(has_tenants()),
        trials_(settings_.gpu_self_check, assignment_.kernel_faults.fatal_trials, watch,
                [this](const control::Trying& trying) { link_.announce(trying); }) {
    if (!assignment_.gpu) return;
    GpuChoices choices = gpu_choices_of(settings_);
    choices.batch_invariant = has_tenants();
    choices.deterministic |= has_tenants();
    const GpuKernelOptions kernels{choices, &trials_,
                                   [this](const std::string& text) { link_.report(control::Note{text}); },
                                   [this](const std::string& text) {
                                     link_.report(control::Note{text, true});
                                   }};
    gpu_ = load_cuda_module(environment)
               .open({*assignment_.gpu, trace(), &watch, assignment_.kernel_faults.one_hung, kernels});
    trials_.recall(gpu_->identity(), cuda_module_of(this_program(), environment), environment);
  }

  control::Finished train(const HookMaker& make_hooks, StateProgress& progress) {
    const auto on_report = [this](const control::Report& report) {
      const auto* result = std::get_if<control::TenantResult>(&report);
      if (index_ > 0 && result != nullptr && !result->drawn.empty())
        return link_.report(control::TenantResult{result->number});
      const bool is_own = result != nullptr || std::holds_alternative<control::Saved>(report) ||
                          std::holds_alternative<control::Paused>(report) ||
                          std::holds_alternative<control::Predicted>(report);
      if (index_ == 0 || is_own) link_.report(report);
      send_trace();
    };
    const Backend backend{gpu_ ? gpu_->device() : cpu_,
                          gpu_ ? gpu_->kernels() : cpu_kernels_,
                          cpu_,
                          cpu_kernels_,
                          link_,
                          [this](GroupKind kind, const GroupSpec& spec) {
                            return calls_.watch(connect(kind, spec), spec.name);
                          },
                          gpu_ != nullptr,
                          gpu_ ? &trials_ : nullptr};
    RankOptions options{.rank = index_, .on_report = on_report, .progress = &progress};
    if (make_hooks) hooks_ = make_hooks();
    if (!assignment_.gradient_folder.empty())
      hooks_.push_back(std::make_unique<GradientDump>(assignment_.gradient_folder));
    for (const std::unique_ptr<Hook>& hook : hooks_) options.hooks.push_back(hook.get());
    rank_.emplace(assignment_, backend, std::move(options));
    link_.on_steering([this](const control::Order& order) { rank_->obey(order); });
    link_.report(rank_->memory());
    const control::Finished finished = rank_->run();
    send_trace();
    return finished;
  }

 private:
  bool has_tenants() const { return assignment_.workload.tenants.max_rank > 0; }

  std::unique_ptr<Group> connect(GroupKind kind, const GroupSpec& spec) {
    // The watchdog acts first, since it can tell what every rank is doing.
    const std::chrono::seconds timeout(settings_.ddp_timeout + 10);
    const bool on_gpu = gpu_ && kind != GroupKind::batch;
    if (on_gpu && assignment_.transport != control::Transport::host) return connect_by_nccl(spec, timeout);
    std::unique_ptr<Group> group = connect_tcp_group(spec, link_, timeout, assignment_.address);
    return on_gpu ? stage_through_host(std::move(group), spec, gpu_->device(), cpu_) : std::move(group);
  }

  // The members meet first, so that the time allowed is NCCL's alone.
  std::unique_ptr<Group> connect_by_nccl(const GroupSpec& spec, std::chrono::seconds call_timeout) {
    link_.meet("starting/" + key_of(spec), spec.index, spec.size());
    try {
      return gpu_->connect(spec, link_, {std::chrono::seconds(settings_.link_test_timeout), call_timeout});
    } catch (const RunError& error) {
      throw LinkError("{}", error.what());
    }
  }

  Trace* trace() { return settings_.trace.empty() ? nullptr : &trace_; }

  void send_trace() {
    if (!settings_.trace.empty()) link_.report(control::Traced{trace_.take()});
  }

  SupervisorLink& link_;
  CallLog& calls_;
  const int64_t index_;
  const control::Assignment assignment_;
  const Settings settings_;
  Trace trace_;

  CpuDevice cpu_;
  CpuKernels cpu_kernels_;
  RememberedTrials trials_;
  std::unique_ptr<CudaBackend> gpu_;
  std::vector<std::unique_ptr<Hook>> hooks_;
  std::optional<Rank> rank_;
};

}  // namespace

void run_worker(const WorkerArguments& arguments, const Environment& environment,
                const HookMaker& make_hooks) {
  using Cause = control::Failed::Cause;
  tie_to_supervisor(arguments.supervisor);
  SupervisorLink link(arguments.endpoint, arguments.rank);
  CallLog calls;
  KernelWatch watch;
  StateProgress progress;
  PaceMeter meter;
  const Metronome metronome([&] {
    control::Pulse pulse = calls.take_pulse();
    pulse.kernel = watch.beat();
    pulse.moves_state = progress.under_way > 0;
    pulse.pieces_moved = progress.pieces;
    pulse.pace.emplace(meter.take()).kernels = watch.take_times();
    link.report(pulse);
  });
  std::optional<Worker> worker;
  try {
    link.report(worker.emplace(link, calls, watch, arguments.rank, environment).train(make_hooks, progress));
  } catch (const FailedSelfCheck& error) {
    link.report(control::Failed{error.what(), Cause::failed_self_check});
  } catch (const DeviceError& error) {
    link.report(control::Failed{error.what(), Cause::device_error});
  } catch (const InputError& error) {
    link.report(control::Failed{error.what(), Cause::bad_input});
  } catch (const LinkError& error) {
    link.report(control::Failed{error.what(), Cause::bad_link});
  } catch (const BadStep& error) {
    link.report(control::Failed{error.what(), Cause::divergence, error.step});
  } catch (const Divergence& error) {
    link.report(control::Failed{error.what(), Cause::divergence});
  } catch (const std::exception& error) {
    link.report(control::Failed{error.what(), Cause::error});
  }
  link.await_dismissal();
}

void run_survey(const SurveyArguments& arguments, const Environment& environment) {
  CudaSurvey survey;
  try {
    survey = load_cuda_module(environment).survey();
  } catch (const RunError& error) {
    survey.problem = error.what();
  }
  const std::string frame = control::encode(survey);
  File::duplicate(arguments.descriptor, "the survey").write(0, frame.data(), std::ssize(frame));
}

}  // namespace troupe
