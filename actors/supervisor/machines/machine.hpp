// One machine's part in a job: its devices, its ranks and their snapshots. It carries out the supervisor's
// orders, directly on machine 0 and through a node agent elsewhere, and decides nothing.
#pragma once

#include <thread>

#include "actors/supervisor/machines/local_ranks.hpp"
#include "actors/supervisor/machines/snapshot_link.hpp"

namespace troupe {

// Its methods block, and must all run on one thread that outlasts the ranks.
class Machine {
 public:
  struct Links {
    LocalRanksListener ranks;
    std::function<void(const machines::Report&)> report;  // Called from any thread.
    // Of a job on several machines.
    std::optional<ChannelKeys> keys;
    std::string main_address;  // Empty on machine 0.
  };

  Machine(JobRequest request, PreparedJob& job, Links links, spdlog::logger& log);

  void obey(const machines::Order& order);

  // Looks at a report of one of the present ranks, and returns whether the supervisor needs it.
  bool passes_on(int64_t rank, const control::Report& report);
  machines::RankGone account_of(const message::RankEnded& ended) const;
  bool is_running(int64_t attempt) const { return ranks_ && attempt == attempt_; }
  pid_t process_of(int64_t rank) const { return ranks_->process_of(rank); }

  // From the next Regroup on, the machine has this room, and the GPUs that `environment` shows.
  void move_to(int64_t room, Environment environment);

  SnapshotStore& snapshots() { return snapshots_; }

 private:
  void carry_out(const machines::Regroup& regroup);
  void carry_out(const machines::StartRanks& start);
  void carry_out(const machines::ToRank& order) { ranks_->tell(order.rank, order.frame); }
  void carry_out(const machines::TakeSnapshot& order);
  void carry_out(const machines::CopySnapshot& order);
  void carry_out(machines::DropOlderSnapshots /*order*/) { snapshots_.drop_before(attempt_); }
  void carry_out(const machines::WriteSnapshot& order);
  // These two are for the node agent.
  void carry_out(machines::Prepare /*order*/) {}
  void carry_out(const machines::End& /*order*/) {}

  void survey_again();
  control::Assignment assignment(int64_t rank, const machines::StartRanks& start, const Mesh& mesh);

  JobRequest request_;
  PreparedJob& job_;
  const Links links_;
  spdlog::logger& log_;
  machines::Hardware hardware_;
  bool has_moved_ = false;      // The job's own choice of GPUs then no longer counts.
  bool knows_its_gpus_ = true;  // False from a move until a survey succeeds.
  int64_t attempt_ = 0;
  Range own_ranks_;
  SnapshotStore snapshots_;
  std::optional<SnapshotServer> server_;
  std::vector<std::jthread> copiers_;  // All of the snapshot with this number.
  int64_t copied_number_ = 0;
  std::optional<LocalRanks> ranks_;
};

}  // namespace troupe
