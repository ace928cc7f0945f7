#include "actors/service/run_job.hpp"

#include "actors/actor_system.hpp"
#include "actors/outcome.hpp"
#include "actors/service/supervisor.hpp"

namespace troupe {

JobResult run_job(const JobRequest& request, JobObserver& observer) {
  JobResult result;
  Outcome outcome;
  ActorSystem actors;
  SupervisorAddress address;
  Supervisor supervisor(request, observer, address, [&](JobResult success) {
    result = std::move(success);
    outcome.setter()(nullptr);
  });
  actors.spawn(address, supervisor, Blocking::yes, outcome.setter());
  address.send(message::Start{});
  const std::stop_callback on_stop(request.stop, [&] { address.send(message::Stop{}); });
  const std::exception_ptr error = outcome.wait();
  actors.stop();
  if (error) std::rethrow_exception(error);
  return result;
}

}  // namespace troupe
