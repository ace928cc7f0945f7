// What the supervisor on machine 0 and its node agents on the other machines say to each other.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "comm/control/rank_protocol.hpp"

namespace troupe::machines {

// What all machines must have in common, by name.
using Facts = std::map<std::string, std::string>;

// From a node agent

struct Join {
  Facts facts;
  std::vector<std::string> gpus;  // Their ids.
  std::string main_address;       // As this machine resolves it.
};

// The machine has the model and the data.
struct Prepared {
  Facts facts;
  int64_t spare_memory = 0;  // On the fullest of its GPUs, beyond what the job needs.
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

using Report = std::variant<Join, End, Prepared, FromRank, RankGone, StopRequested>;

// From the supervisor

struct Prepare {};

struct StartRanks {
  int64_t attempt = 0;
  control::Transport transport = control::Transport::nccl;
  std::vector<int> gpus;  // For each rank of the job, among those of its machine. Empty for the CPU.
  bool gpus_shared = false;
  std::string main_address = "127.0.0.1";
  Workload workload;
  control::Resumption resumption;
  GivenSettings speed_settings;  // What the spare memory is spent on.
  control::KernelFaults kernel_faults;
};

struct ToRank {
  int64_t rank = 0;
  std::string frame;
};

using Order = std::variant<Prepare, End, StartRanks, ToRank>;

std::string encode(const Report& report);
std::string encode(const Order& order);

// Both throw RunError for anything that encode() did not write.
Report decode_report(std::string_view frame);
Order decode_order(std::string_view frame);

}  // namespace troupe::machines
