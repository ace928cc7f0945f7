// Stands in for the supervisor on another machine. It prepares the job there, starts that machine's ranks,
// and passes on what they and the supervisor say. It decides nothing.
#pragma once

#include "actors/supervisor/local_ranks.hpp"
#include "comm/control/machine_link.hpp"

namespace troupe {

// Its handlers block, and must all run on one thread that outlasts the ranks.
class NodeAgent {
 public:
  // Any failure is thrown from a handler.
  NodeAgent(const JobRequest& request, JobObserver& observer, const NodeAgentAddress& self,
            std::function<void()> on_success)
      : request_(request), observer_(observer), self_(self), on_success_(std::move(on_success)) {}

  void on(message::Start);
  void on(const message::MachineSaid& said);
  void on(message::MachineSilent);
  void on(const message::RankSaid& said);
  void on(const message::RankEnded& ended);
  void on(message::Stop);

  // After the last message: tells the supervisor of a failure here.
  void conclude(const std::exception_ptr& error);

 private:
  // Returns machine 0's address.
  std::string connect(const std::string& output_dir, std::chrono::seconds limit);

  void obey(machines::Prepare);
  void obey(const machines::StartRanks& start);
  void obey(const machines::ToRank& order);
  void obey(const machines::End& end);
  void report(const machines::Report& report) {
    link_->send(request_.launch.machine, machines::encode(report));
  }

  const JobRequest& request_;
  JobObserver& observer_;
  const NodeAgentAddress& self_;
  const std::function<void()> on_success_;
  std::optional<JobSetup> setup_;
  std::optional<MachineLink> link_;
  std::optional<PreparedJob> job_;
  std::optional<LocalRanks> local_ranks_;
  int64_t attempt_ = 0;
  bool dismissed_ = false;
};

}  // namespace troupe
