#include "actors/rank/worker.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "actors/rank/rank.hpp"
#include "comm/gloo/gloo_group.hpp"
#include "comm/supervisor_link.hpp"
#include "core/cpu/cpu_device.hpp"
#include "core/error.hpp"
#include "core/process.hpp"
#include "kernels/cpu/cpu_kernels.hpp"

namespace troupe {
namespace {

void tie_to_supervisor(pid_t supervisor) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // It may have ended before that took effect.
  if (::getppid() != supervisor) throw RunError("the supervisor, process {}, is gone", supervisor);
  // A terminal sends Ctrl-C to every process of the job, and only the supervisor should act on it.
  std::signal(SIGINT, SIG_IGN);
}

class Worker {
 public:
  Worker(SupervisorLink& link, int64_t rank)
      : link_(link),
        index_(rank),
        assignment_(link.ask_for_assignment()),
        settings_(parse_settings(assignment_.settings)),
        device_({.threads = static_cast<int>(assignment_.threads),
                 .trace = settings_.trace.empty() ? nullptr : &trace_}) {}

  void train() {
    const auto connect = [this](GroupKind, const GroupSpec& spec) {
      return connect_gloo_group(spec, link_, std::chrono::seconds(settings_.ddp_timeout));
    };
    const auto on_round = [this](const control::Report& report) {
      if (index_ == 0) link_.report(report);
      send_trace();
    };
    rank_.emplace(assignment_, Backend{device_, kernels_, device_, connect}, RankOptions{index_, on_round});
    link_.report(rank_->memory());
    rank_->run();
    send_trace();
  }

 private:
  void send_trace() {
    if (!settings_.trace.empty()) link_.report(control::Traced{trace_.take()});
  }

  SupervisorLink& link_;
  const int64_t index_;
  const control::Assignment assignment_;
  const Settings settings_;
  Trace trace_;
  CpuDevice device_;
  CpuKernels kernels_;
  std::optional<Rank> rank_;
};

}  // namespace

void run_worker(const WorkerArguments& arguments) {
  tie_to_supervisor(arguments.supervisor);
  schedule_as_batch_job();
  SupervisorLink link(arguments.endpoint, arguments.rank);
  std::optional<Worker> worker;
  try {
    worker.emplace(link, arguments.rank).train();
    link.report(control::Finished{});
  } catch (const InputError& error) {
    link.report(control::Failed{error.what(), true});
  } catch (const std::exception& error) {
    link.report(control::Failed{error.what(), false});
  }
  link.await_dismissal();
}

}  // namespace troupe
