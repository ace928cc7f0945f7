// One attempt's ranks on this machine: their processes, and the channel to them.
#pragma once

#include "actors/protocol.hpp"
#include "comm/control/channel.hpp"
#include "job/child_process.hpp"
#include "job/setup/prepared_job.hpp"

namespace troupe {

// What the ranks say, and their ends, reach the listener as messages that carry the attempt's number.
class LocalRanks {
 public:
  using Assign = std::function<control::Assignment(int64_t rank)>;

  // The ranks are killed when the thread that calls this constructor ends.
  LocalRanks(const JobRequest& request, const Settings& settings, const machines::StartRanks& start,
             const Assign& assign, const LocalRanksListener& listener, spdlog::logger& log);

  // Ends the ranks that are left.
  ~LocalRanks();

  // Answers a rank's Hello.
  void greet(int64_t rank);
  void tell(int64_t rank, const std::string& frame) { channel_->send(rank, frame); }

  pid_t process_of(int64_t rank) const { return ranks_.at(rank)->id(); }

  // "(process 7) was killed by SIGKILL"
  std::string account_of(const message::RankEnded& ended) const;

 private:
  const Launch launch_;
  std::optional<TemporaryFolder> socket_folder_;
  std::unique_ptr<Channel> channel_;
  std::map<int64_t, control::Assignment> ungreeted_;
  std::map<int64_t, std::unique_ptr<ChildProcess>> ranks_;
};

}  // namespace troupe
