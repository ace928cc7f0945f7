// Every message between actors, and which actor takes which.
//
// A message about memory means "enqueued, and here are the fences", not "finished": the receiver makes its
// stream wait on them. Every message starts a round, carries a buffer or returns one, so mailboxes are
// bounded.
#pragma once

#include <exception>
#include <string>

#include "actors/address.hpp"
#include "actors/rank/drivers/driver.hpp"
#include "comm/control/rank_protocol.hpp"
#include "comm/group.hpp"
#include "config/mesh.hpp"
#include "core/environment.hpp"
#include "io/data/batches/batch.hpp"
#include "kernels/index_check.hpp"
#include "kernels/update.hpp"
#include "model/plan/plan.hpp"
#include "model/plan/tenants.hpp"
#include "model/weights/weight_transfer.hpp"

namespace troupe {
// This rank's share of the master weights, or of one of their moments.
struct StateSlices {
  std::string state;
  std::vector<UnitSlice> slices;
};

namespace message {

struct Start {};

// Trainer -> every actor that takes part in the round. A round carries out one command.
struct Round : Command {
  int64_t index = 0;
  int64_t micro_batches = 1;  // Is 1 for a command without a pass, so that the plan `last` still runs.
  const Plan* earlier = nullptr;
  const Plan* last = nullptr;
  // The load-balancing loss needs all of a step's choices of experts before its first backward pass. So each
  // micro-batch but the first, which counts its own, starts the round with a pass by this plan.
  int64_t counting_passes = 0;
  const Plan* counting = nullptr;
  // If set, the first pass has this plan in place of any of those, and takes back an offloaded update's
  // units.
  const Plan* first = nullptr;
  bool starts_gradient = false;  // No pass has added to the gradient since the last update.
  Ticket first_ticket = 0;
  Ticket first_hook_ticket = 0;
  // These three fields are as in kernel::PrepareUpdate.
  int64_t expected_updates = 0;
  double learning_rate = 0;
  double rate_after_skip = 0;

  const Plan& usual_plan_of(int64_t pass) const {
    return *(pass < counting_passes ? counting : pass + 1 < passes() ? earlier : last);
  }
  const Plan& plan_of(int64_t pass) const {
    return pass == 0 && first != nullptr ? *first : usual_plan_of(pass);
  }
  int64_t passes() const { return counting_passes + micro_batches; }

  // The first of a pass's tickets.
  Ticket first_ticket_of(int64_t pass) const {
    const int64_t counted = std::min(pass, counting_passes);
    return first_ticket + (counted > 0 ? counted * counting->tickets : 0) +
           (pass - counted) * earlier->tickets +
           (pass > 0 ? plan_of(0).tickets - usual_plan_of(0).tickets : 0);
  }
};

// Broadcaster -> loader -> broadcaster
struct EmptyBlock {
  View block;
};
struct FilledBlock {
  View block;
};

// Broadcaster -> itself, from its streams
struct BlockShared {
  View block;
};
struct BlockCopied {
  View block;
};

// Broadcaster -> compute -> broadcaster
struct BatchReady {
  View buffer;
  BatchHeader header;
  BatchViews views;
  Fences fences;
};
struct BatchDone {
  View buffer;
  Fences fences;
};

// Shard owner -> compute -> shard owner
struct Loan {
  Lent what = Lent::weights;
  int unit = 0;
  View memory;
  Fences fences;
  bool holds_leftovers = false;  // Gradient memory with stale values: overwrite it, do not add to it.
};
struct LoanReturned {
  Lent what = Lent::weights;
  int unit = 0;
  Fences fences;
};

// Trainer -> adapter owner
struct AdapterOrder {
  std::shared_ptr<const control::TenantOrder> order;
  Ticket first_ticket = 0;  // Of an update.
};

// Adapter owner -> compute -> adapter owner
struct AdaptersLent {
  std::vector<PassTenant> tenants;
  std::vector<PassTenant> tenants_at_experts;
  Fences fences;
};
struct AdaptersReturned {
  Fences fences;
};

// Requester -> communicator -> requester
enum class Requester { compute, shard_owner, optimizer, hooks, adapter_owner };
struct CollectiveRequest {
  Ticket ticket = 0;
  Collective call;
  Fences fences;
  Requester requester = Requester::compute;
};
struct CollectiveEnqueued {
  Ticket ticket = 0;
  Fences fences;
};

// Communicator -> the other communicators: all earlier tickets are enqueued.
struct Turn {
  Ticket ticket = 0;
};

// Shard owner -> optimizer -> shard owner. With offloaded state these cross between device and host, whose
// streams share no fences, so they are sent when the work is finished.
struct UnitSubmitted {
  int unit = 0;
  Fences fences;
};
struct UnitUpdated {
  int unit = 0;
  Fences fences;
};

// Optimizer -> itself, once a stream that it waits for has finished its work.
struct Settled {};

// Hook runner -> optimizer -> hook runner
struct EmptySnapshot {
  std::vector<UnitSlice> slices;
  View staging;  // If gradients are bf16 and in host memory: room on the device for any one slice of them.
};

struct Snapshot {
  Ticket first_ticket = 0;
  Fences fences;
};

// Compute -> optimizer
struct LossReady {
  View loss;
  View tallies;
  View fault;  // An IndexFault.
  BatchShape round_totals;
  Fences fences;
  std::optional<View> scores;  // Of the last micro-batch's rows, on the host, if the objective yields them.
};

// Optimizer -> hook runner, if there is one -> trainer, once the device has really finished the round.
struct RoundDone {
  Round round;
  kernel::StepTotals totals;
  kernel::UpdateState update;
  kernel::IndexFault fault;
  BatchShape round_totals;

  // Where non-finite values first appeared, if any did: indices into the tape's probes and units.
  std::optional<int64_t> bad_output;
  std::optional<int64_t> bad_gradient;

  std::vector<double> predictions;  // A classifier's, as kernel::CountPredictions counts them.
  std::vector<double> routes;       // The routers' tallies, as Routers describes them.
  std::vector<double> results;      // Of given documents, a row each.
  std::optional<View> scores;       // As in LossReady. The round after next overwrites them.
};

// Trainer -> optimizer, when no round is in flight. Without an id, it saves the final model.
struct Save {
  std::optional<SaveId> id;
};

// Optimizer -> checkpointer -> optimizer. There is no update meanwhile.
struct StateLent {
  std::optional<SaveId> id;
  std::vector<StateSlices> states;
  Fences fences;
};

struct StateReturned {};

// Checkpointer -> trainer, beside control::Saved
struct Exported {};

// Any actor or stream -> trainer
struct Failure {
  std::exception_ptr error;
};

// To the supervisor or a node agent, from its channels, its process watchers, itself and its owner
struct RankSaid {
  int64_t attempt = 0;
  int64_t rank = 0;
  std::string frame;
};
struct RankEnded {
  int64_t attempt = 0;
  int64_t rank = 0;
  bool cleanly = false;
  std::string how;  // "was killed by SIGKILL"
};
struct MachineSaid {
  int64_t peer = 0;  // As MachineLink numbers them.
  std::string frame;
};

struct MachineSilent {
  int64_t peer = 0;
  bool hung_up = false;
};

// More rows have been fed, or their end has been declared.
struct RowsFed {};

// The rewards of a generation are known, or have failed.
struct RewardsReady {};

struct RendezvousOver {};
struct Beat {};

struct GraceOver {
  int64_t attempt = 0;
};

struct Stop {};

// Ends the job after the steps in progress, and saves its model. A job that has fallen back behind `step`
// first trains as far again. It may come before Start.
struct Finish {
  int64_t step = 0;
};

// Gives an elastic job on one machine room for so many ranks, on the GPUs that `environment` shows. It loses
// no step. Of several that come close together, the observer may hear only of the last.
struct Resize {
  int64_t number = 0;
  int64_t ranks = 1;
  Environment environment;
};

}  // namespace message

// With this many rounds begun, the trainer waits for the oldest to finish.
constexpr int64_t rounds_in_flight = 2;

using TrainerAddress =
    Address<message::Start, message::RoundDone, control::Saved, message::Exported, control::Pause,
            control::StopAfter, control::AfterEvaluation, control::Fed, control::Scored,
            control::TakeSnapshot, control::TenantOrder, message::Failure>;
using LoaderAddress = Address<message::Round, message::EmptyBlock>;
using BroadcasterAddress = Address<message::Round, message::FilledBlock, message::BlockShared,
                                   message::BlockCopied, message::BatchDone>;
using ComputeAddress = Address<message::Round, message::BatchReady, message::Loan, message::AdaptersLent,
                               message::CollectiveEnqueued>;
using AdapterOwnerAddress =
    Address<message::AdapterOrder, message::AdaptersReturned, message::CollectiveEnqueued>;
using ShardOwnerAddress =
    Address<message::Round, message::LoanReturned, message::CollectiveEnqueued, message::UnitUpdated>;
using CommunicatorAddress = Address<message::CollectiveRequest, message::Turn>;
using OptimizerAddress =
    Address<message::Round, message::UnitSubmitted, message::LossReady, message::CollectiveEnqueued,
            message::Settled, message::EmptySnapshot, message::Save, message::StateReturned>;
using HookRunnerAddress =
    Address<message::Start, message::Snapshot, message::CollectiveEnqueued, message::RoundDone>;
using CheckpointerAddress = Address<message::StateLent>;
using LocalRanksListener = Address<message::RankSaid, message::RankEnded>;
using MachineListener = Address<message::MachineSaid, message::MachineSilent>;
using NodeAgentAddress = Address<message::Start, message::RankSaid, message::RankEnded, message::MachineSaid,
                                 message::MachineSilent, message::Stop>;
using SupervisorAddress =
    Address<message::Start, message::RankSaid, message::RankEnded, message::MachineSaid,
            message::MachineSilent, message::RendezvousOver, message::Beat, message::GraceOver,
            message::RowsFed, message::RewardsReady, message::Stop, message::Finish, message::Resize>;

}  // namespace troupe
