// Every message between the service's actors.
//
//   sockets -> gateway -> scheduler <-> checkers      The scheduler alone writes to the store, and the two
//                 |           ^                       query handlers read it. Whichever actor has the answer
//                 v           |                       to a request replies to it.
//         query handlers   job runs
//
// The sockets bound the requests in all mailboxes together, and a run has at most one message of each kind on
// its way.
#pragma once

#include <future>
#include <set>

#include "actors/address.hpp"
#include "actors/service/requests/responder.hpp"
#include "actors/service/scheduling/slots.hpp"
#include "actors/service/store/job_record.hpp"
#include "config/settings.hpp"

namespace troupe::service {

// A setting that a sweep varies.
struct GridAxis {
  std::string name;
  std::vector<std::string> values;
};

struct CheckedSubmission {
  std::vector<CheckedJob> jobs;  // One, or one for each point of the grid.
  std::vector<std::string> warnings;
};

struct RunOutcome {
  // A run that is `interrupted` ended for a reason of the cluster's, which `error` gives, and the job is to
  // be queued again. One that is `short_of_ranks` has a checkpoint, and needs `ranks_needed` to go on.
  enum class Kind { succeeded, stopped, refused, failed, interrupted, short_of_ranks };

  Kind kind = Kind::succeeded;
  std::string error;
  int64_t ranks_needed = 0;
};

namespace message {

struct Start {};
struct Tick {};
struct Shutdown {};

// To the gateway

struct Request {
  Caller caller;
  std::optional<RequestFrame> frame;
};

// To the scheduler

struct Submit {
  Asker asker;
  std::optional<std::string> request_id;
  GivenSettings settings;
  int64_t priority = 0;
  std::string directory;
  std::string digest;                    // Tells a repeated request from another with the same id.
  std::vector<GridAxis> grid;            // Empty unless it is a sweep.
  std::optional<int64_t> default_ranks;  // From the scheduler, for the checker.
};

struct Steer {
  enum class Way { cancel, pause, resume, stop };

  Asker asker;
  int64_t job_id = 0;
  Way way = Way::cancel;
};

struct Prioritize {
  Asker asker;
  int64_t job_id = 0;
  int64_t priority = 0;
};

struct Retry {
  Asker asker;
  int64_t job_id = 0;
};

// Changes the service's capacity. Only the local socket may ask.
struct ResizeService {
  Asker asker;
  int64_t slots = 0;
};

struct Checked {
  size_t checker = 0;
  Submit submit;
  std::optional<CheckedSubmission> submission;  // Without one, the checker has refused the request.
};

// The run has events or progress for the scheduler to take.
struct JobEvents {
  int64_t job_id = 0;
};

// The run waits until the scheduler has tried to put this on the disk.
struct RecordResumeState {
  int64_t job_id = 0;
  ResumeState resume_state;
  std::shared_ptr<std::promise<void>> done;
};

// The run has carried out the Run::resize of this number.
struct RunResized {
  int64_t job_id = 0;
  int64_t number = 0;
};

// The run has found this GPU faulty, as Gpu::id names it.
struct GpuLeftOut {
  int64_t job_id = 0;
  std::string gpu;
  std::string reason;
};

// From the monitor of the run's actor. The run has no ranks left, and has let go of its output folder.
struct RunEnded {
  int64_t job_id = 0;
  RunOutcome outcome;
};

// To a checker

struct Check {
  size_t checker = 0;
  Submit submit;
};

// To a query handler

// From the scheduler, whenever it changes: why queued jobs do not start.
struct Holdup {
  std::string reason;  // Empty if nothing waits.
  int64_t job_id = 0;  // The first in the queue, which `reason` is about. 0 if it is about all.
  std::optional<std::string> owner;
  std::set<int64_t> promised;      // Jobs whose slots others are giving up.
  std::set<std::string> at_quota;  // Keys whose next job would exceed their quota.

  bool operator==(const Holdup&) const = default;
};

// From the scheduler, whenever they change.
struct Capacity {
  Slots slots;
  std::optional<int64_t> quota;  // Of slots, for each key.
};

struct Status {
  Asker asker;
  int64_t job_id = 0;
};

struct List {
  Asker asker;
  std::set<std::string> states;  // Empty means all.
  int64_t before = 0;
  int64_t limit = 0;
  bool details = false;  // With each job's settings and result.
};

struct Find {
  Asker asker;
  std::string name;
};

struct Compare {
  Asker asker;
  std::vector<int64_t> job_ids;
};

struct Events {
  Asker asker;
  std::string list_name;  // The reply's key for the list of events.
  std::optional<int64_t> job_id;
  std::set<std::string> kinds;  // Empty means all.
  int64_t after = 0;
  std::optional<int64_t> tail;
  int64_t limit = 0;
  std::chrono::steady_clock::time_point deadline;
};

struct Metrics {
  Asker asker;
  int64_t job_id = 0;
  int64_t max_points = 0;
};

struct Info {
  Asker asker;
};

}  // namespace message

using GatewayAddress = Address<message::Request>;
using SchedulerAddress =
    Address<message::Start, message::Tick, message::Shutdown, message::Submit, message::Steer,
            message::Prioritize, message::Retry, message::ResizeService, message::Checked, message::JobEvents,
            message::RecordResumeState, message::RunResized, message::GpuLeftOut, message::RunEnded>;
using CheckerAddress = Address<message::Check>;
using QueryHandlerAddress =
    Address<message::Tick, message::Shutdown, message::Holdup, message::Capacity, message::Status,
            message::List, message::Find, message::Compare, message::Events, message::Metrics, message::Info>;

}  // namespace troupe::service
