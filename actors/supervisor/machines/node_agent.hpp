// Stands in for the supervisor on another machine. It prepares the job there, and passes on what that machine
// and the supervisor say. It decides nothing.
#pragma once

#include "actors/supervisor/machines/machine.hpp"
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
  void connect(const std::string& output_dir, std::chrono::seconds limit);
  void prepare();
  void report(const machines::Report& report) { link_->send(peer_, machines::encode(report)); }

  const JobRequest& request_;
  JobObserver& observer_;
  const NodeAgentAddress& self_;
  const std::function<void()> on_success_;
  std::optional<JobSetup> setup_;
  const int64_t peer_ = MachineLink::new_peer(request_.launch.machine);
  std::string main_address_;
  ChannelKeys keys_;
  std::optional<MachineLink> link_;
  std::optional<PreparedJob> job_;
  std::optional<Machine> machine_;
  bool has_started_ = false;  // Some attempt has.
  bool dismissed_ = false;
};

}  // namespace troupe
