// The plan of one micro-batch on one rank: a lane of instructions for each of three actors.
//
// The lanes are cut from one sequence, and tickets number its collectives. So if each actor follows its
// lane and communicators enqueue in ticket order, nobody can wait for something that comes later.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

namespace troupe {

using Ticket = int64_t;

// What the shard owner lends to compute.
enum class Lent { weights, gradient };

// In place of a buffer's index: the unit's own memory.
constexpr int resident = -1;

namespace compute_lane {

struct TakeBatch {};
struct Borrow {
  Lent what;
  int unit;
};
struct Launch {
  int task;
};
// Asks a communicator for the task's collective, and goes on.
struct Request {
  int task;
  Ticket ticket;
};
struct Await {
  int task;
  Ticket ticket;
};
struct GiveBack {
  Lent what;
  int unit;
};
// Frees the batch's buffer. After a round's last micro-batch, also passes the loss to the optimizer.
struct ReleaseBatch {};

using Instruction = std::variant<TakeBatch, Borrow, Launch, Request, Await, GiveBack, ReleaseBatch>;

}  // namespace compute_lane

namespace shard_lane {

// Copies this rank's share of a unit's weights from host memory to the device.
struct Fetch {
  int unit;
  int buffer;
};

// All-gathers a unit's weights over its group.
struct Gather {
  int unit;
  int buffer;
  Ticket ticket;
};
struct Lend {
  Lent what;
  int unit;
  int buffer;
};
struct Recall {
  Lent what;
  int unit;
  int buffer;
};
// Sums the gradients of replicated parameters over the tensor group.
struct SumReplicas {
  int unit;
  int buffer;
  Ticket ticket;
};
// Sums a unit's gradient over its group.
struct Reduce {
  int unit;
  int buffer;
  Ticket ticket;
};
// Adds a gradient buffer to the part of the gradient that is resident.
struct Drain {
  int unit;
  int buffer;
};
// Submit passes a unit to the optimizer, and Reclaim takes it back updated.
struct Submit {
  int unit;
};
struct Reclaim {
  int unit;
};

using Instruction = std::variant<Fetch, Gather, Lend, Recall, SumReplicas, Reduce, Drain, Submit, Reclaim>;

}  // namespace shard_lane

namespace optimizer_lane {

// Takes a submitted unit, and adds its gradient to the squared norm.
struct Measure {
  int unit;
};
// With offloaded state, Upload copies the squared norm from the host, and Download the decision to the host.
struct Upload {};
struct Download {};

struct TakeLoss {};
// Sums the loss and the squared norm over the world.
struct Total {
  Ticket ticket;
};
// Decides on clipping and skipping.
struct Prepare {};
struct Update {
  int unit;
};
struct Report {};

using Instruction = std::variant<Measure, Upload, TakeLoss, Total, Prepare, Download, Update, Report>;

}  // namespace optimizer_lane

struct BufferSizes {
  std::vector<int64_t> weights;    // In bytes, since units differ in their storage.
  std::vector<int64_t> gradients;  // In elements.
};

// What follows a micro-batch: another one, the report that ends its round, or an update and then that report.
enum class Ending { none, report, update };

struct Plan {
  std::vector<compute_lane::Instruction> compute;
  std::vector<shard_lane::Instruction> shards;
  std::vector<optimizer_lane::Instruction> optimizer;
  Ticket tickets = 0;  // How many the lanes use. They count from 0 within the plan.
  BufferSizes buffers;
  int stale_units = 0;  // So many, from the first on, are yet to be reclaimed from the round before.
};

}  // namespace troupe
