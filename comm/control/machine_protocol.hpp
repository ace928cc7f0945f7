// What the supervisor and a job's machines say to each other. Node agents speak for all but machine 0.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "comm/control/rank_protocol.hpp"
#include "comm/cuda_entry.hpp"

namespace troupe::machines {

// What all machines must have in common, by name.
using Facts = std::map<std::string, std::string>;

// From a machine

struct Join {
  Facts facts;
  std::string main_address;  // As this machine resolves it.
};

// The machine has the model and the data.
struct Prepared {
  Facts facts;
};

// What one machine has for a job's ranks.
struct Hardware {
  std::string host;
  int64_t room = 1;  // In ranks.
  int64_t machines_on_host = 1;
  std::vector<Gpu> gpus;  // All that are visible. One that the job must leave alone has no id.
  int64_t host_memory = 0;
  std::string device_memory;    // The setting.
  int64_t reserved_memory = 0;  // Of a rank's device, by a reward model.
};

// The answer to Regroup: the ranks of earlier attempts are gone.
struct Offer {
  int64_t attempt = 0;
  Hardware hardware;
  int64_t spare_memory = 0;       // On the fullest of its GPUs, beyond what the job's own layout needs.
  std::string snapshot_endpoint;  // Where another machine can read its ranks' snapshots.
};

// The answer to CopySnapshot or WriteSnapshot.
struct SnapshotMoved {
  int64_t attempt = 0;
  int64_t number = 0;  // These two are of a copy.
  int64_t first_writer = 0;
  std::string error;
};

struct FromRank {
  int64_t attempt = 0;
  int64_t rank = 0;
  std::string frame;
};

struct RankGone {
  int64_t attempt = 0;
  int64_t rank = 0;
  bool cleanly = false;
  std::string how;
};

// The machine got a signal while its ranks were running.
struct StopRequested {};

// From either side, as the sender's last message.
struct End {
  enum class Cause { success, bad_input, error, stopped };

  Cause cause = Cause::success;
  std::string error;
};

using Report = std::variant<Join, End, Prepared, Offer, SnapshotMoved, FromRank, RankGone, StopRequested>;

// From the supervisor

struct Prepare {};

// Ends the machine's ranks, ahead of this attempt.
struct Regroup {
  int64_t attempt = 0;
  bool surveys = false;  // GPUs may have failed, or been freed.
};

// One of the two buffers that each rank of an attempt has.
struct SnapshotPlace {
  int64_t attempt = 0;
  int64_t buffer = 0;

  auto operator<=>(const SnapshotPlace&) const = default;
};

struct StartRanks {
  int64_t attempt = 0;
  control::Transport transport = control::Transport::nccl;
  std::vector<int> gpus;  // For each rank of the job, among those of its machine. Empty for the CPU.
  bool gpus_shared = false;
  std::string main_address = "127.0.0.1";
  std::vector<int64_t> machines;  // For each rank, in rising order.
  GivenSettings settings;
  Workload workload;
  control::Resumption resumption;
  control::KernelFaults kernel_faults;
  bool takes_snapshots = false;
  std::optional<SnapshotPlace> snapshot;  // The resumption's. All other earlier ones are dropped.

  Range ranks_on(int64_t machine) const {
    const auto [first, end] = std::ranges::equal_range(machines, machine);
    return {first - machines.begin(), end - machines.begin()};
  }
};

struct ToRank {
  int64_t rank = 0;
  std::string frame;
};

// The machine passes it on to its ranks, or declines it for them if it lacks the memory.
struct TakeSnapshot {
  SaveId save;
};

// The machine fetches these ranks' parts from another.
struct CopySnapshot {
  SnapshotPlace place;
  int64_t number = 0;
  std::string endpoint;
  std::vector<int64_t> writers;
};

// A snapshot of this attempt is whole, so the one that it resumed from can go.
struct DropOlderSnapshots {};

// The machine writes these ranks' parts to the disk, as a checkpoint's files.
struct WriteSnapshot {
  int64_t attempt = 0;  // The one to come.
  SnapshotPlace place;
  std::string folder;  // Within output_dir.
  std::vector<int64_t> writers;
};

using Order = std::variant<Prepare, End, Regroup, StartRanks, ToRank, TakeSnapshot, CopySnapshot,
                           DropOlderSnapshots, WriteSnapshot>;

// Between two machines

struct ReadSnapshot {
  SnapshotPlace place;
  int64_t writer = 0;
  int64_t offset = 0;
  int64_t bytes = 0;  // At most.
};

struct SnapshotBytes {
  int64_t size = 0;  // Of the writer's whole part.
  std::string bytes;
  std::string error;
};

std::string encode(const ReadSnapshot& question);
std::string encode(const SnapshotBytes& answer);
std::string encode(const Report& report);
std::string encode(const Order& order);

// All throw RunError for anything that encode() did not write.
ReadSnapshot decode_read_snapshot(std::string_view frame);
SnapshotBytes decode_snapshot_bytes(std::string_view frame);
Report decode_report(std::string_view frame);
Order decode_order(std::string_view frame);

}  // namespace troupe::machines
