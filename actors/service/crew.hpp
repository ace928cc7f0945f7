// One attempt's ranks: their processes, the channel to them, and their rendezvous.
#pragma once

#include <map>

#include "actors/protocol.hpp"
#include "actors/service/child_process.hpp"
#include "actors/service/prepared_job.hpp"
#include "comm/channel.hpp"

namespace troupe {

// What the ranks say, and their ends, reach the supervisor as messages that carry the attempt's number.
class Crew {
 public:
  // A rank dies with the thread that calls this.
  Crew(const JobRequest& request, const PreparedJob& job, int64_t attempt, control::Transport transport,
       const SupervisorAddress& supervisor);

  // Ends the ranks that are left.
  ~Crew();

  pid_t process_of(int64_t rank) const { return ranks_.at(rank)->id(); }

  void answer(int64_t rank, control::Hello);
  void answer(int64_t rank, const control::PutKey& put);
  void answer(int64_t rank, const control::GetKey& get);
  void dismiss();

 private:
  void tell(int64_t rank, const control::Order& order) { channel_->send(rank, control::encode(order)); }

  const PreparedJob& job_;
  const control::Transport transport_;
  std::optional<TemporaryFolder> socket_folder_;
  std::unique_ptr<Channel> channel_;
  std::vector<std::unique_ptr<ChildProcess>> ranks_;

  int64_t greeted_ = 0;
  std::map<std::string, std::string> keys_;
  std::multimap<std::string, int64_t> awaited_keys_;
};

}  // namespace troupe
