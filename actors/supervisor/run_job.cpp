#include "actors/supervisor/run_job.hpp"

#include "actors/actor_system.hpp"
#include "actors/outcome.hpp"
#include "actors/supervisor/machines/node_agent.hpp"
#include "actors/supervisor/supervisor.hpp"

namespace troupe {
namespace {

template <class Logic, class OwnAddress>
JobResult run_as(const JobRequest& request, JobObserver& observer) {
  JobResult result;
  Outcome outcome;
  ActorSystem actors;
  OwnAddress address;
  Logic logic(request, observer, address, [&](auto... success) {
    result = JobResult{std::move(success)...};
    outcome.setter()(nullptr);
  });
  actors.spawn(address, logic, Blocking::yes, outcome.setter());
  address.send(message::Start{});
  const std::stop_callback on_stop(request.stop, [&] { address.send(message::Stop{}); });
  const std::stop_callback on_cancel(request.cancel, [&] { address.send(message::Stop{}); });
  const std::exception_ptr error = outcome.wait();
  actors.stop();
  logic.conclude(error);
  if (error) std::rethrow_exception(error);
  return result;
}

}  // namespace

JobResult run_job(const JobRequest& request, JobObserver& observer) {
  if (request.launch.machine != 0) return run_as<NodeAgent, NodeAgentAddress>(request, observer);
  return run_as<Supervisor, SupervisorAddress>(request, observer);
}

}  // namespace troupe
