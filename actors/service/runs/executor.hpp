// Where the service's jobs run: on this host, or on a cluster. The scheduler alone calls these.
#pragma once

#include <memory>

#include "actors/service/protocol.hpp"
#include "core/error.hpp"

namespace troupe::service {

// One run of a job, from its start to its end or its next stop. It sends the scheduler JobEvents and
// RecordResumeState, and in the end one RunEnded. No call blocks.
class Run {
 public:
  virtual ~Run() = default;

  // A stop without saving overrides one that saves.
  virtual void stop(bool saving) = 0;

  // Ends the job early, with a model of at least this step.
  virtual void finish(int64_t step) = 0;

  // Moves an elastic job to these slots. It may use its earlier ones too until it sends a RunResized with
  // this number or a later one, or ends.
  virtual void resize(int64_t number, const std::vector<int64_t>& slots) = 0;

  // Returns the latest progress, and appends the events since the last call.
  virtual Progress take_events(std::vector<JobEvent>& events) = 0;
};

class Executor {
 public:
  virtual ~Executor() = default;

  // The record is on the disk as running. An elastic job may get fewer slots than it has num_processes.
  // Throws std::system_error or RunError.
  virtual std::unique_ptr<Run> start(const JobRecord& job, GivenSettings settings,
                                     const std::vector<int64_t>& slots) = 0;

  // Whether runs go on without the service. It then leaves them running when it shuts down.
  virtual bool outlasts_service() const = 0;

  // If so: follows the run that an earlier service recorded as running, however far that had come, and even
  // if it has ended since. It passes on the record's `stopping` and `stop_step` again.
  virtual std::unique_ptr<Run> take_over(const JobRecord& /*job*/, const GivenSettings& /*settings*/,
                                         const std::vector<int64_t>& /*slots*/) {
    assertion_failed("outlasts_service()", __FILE__, __LINE__);
  }
};

}  // namespace troupe::service
