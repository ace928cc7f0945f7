// What the dashboard asks the service. No operation here changes anything.
#pragma once

#include <string>

#include "comm/control/service_client.hpp"

namespace troupe::dashboard {

class NoSuchJob : public InputError {
 public:
  using InputError::InputError;
};

// All throw RunError if the service does not answer, or refuses.

// JSON: `service`, and the jobs as `running`, `queued` (next to start first), `paused` and `finished`. Only
// the first list is always whole. `rankings` compares these jobs. `steps` is summary_of_steps, or null
// without a base.
std::string read_overview(ServiceClient& service);

// JSON: `job`, the `learning_rate` that it was set to, its curves as `steps` and `evaluations`, the end
// of its `log`, and its latest `completions`. Throws NoSuchJob.
std::string read_job(ServiceClient& service, int64_t job_id);

// JSON: `steps` and `evaluations`, with few enough points to lay many over each other. Throws NoSuchJob.
std::string read_curves(ServiceClient& service, int64_t job_id);

// The service, its running jobs and its step clients, in Prometheus's text format.
std::string read_metrics(ServiceClient& service);

}  // namespace troupe::dashboard
