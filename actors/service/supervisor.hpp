// Owns one job: it prepares it, starts a process for each rank, holds their rendezvous, watches them, and
// publishes the model. It alone decides to stop.
#pragma once

#include <map>

#include "actors/protocol.hpp"
#include "actors/service/child_process.hpp"
#include "actors/service/history.hpp"
#include "actors/service/prepared_job.hpp"

#include "comm/channel.hpp"

namespace troupe {

// Its handlers block, and must all run on one thread that outlasts the ranks: a rank dies with the thread
// that started it.
class Supervisor {
 public:
  // `on_success` follows the publishing. Any failure is thrown from a handler.
  Supervisor(const JobRequest& request, JobObserver& observer, const SupervisorAddress& self,
             std::function<void(JobResult)> on_success);

  // Ends the ranks that are left.
  ~Supervisor();

  void on(message::Start);
  void on(const message::RankSaid& said);
  void on(const message::RankEnded& ended);
  void on(message::GraceOver);
  void on(message::Stop);

 private:
  void hear(int64_t rank, control::Hello);
  void hear(int64_t rank, const control::PutKey& put);
  void hear(int64_t rank, const control::GetKey& get);
  void hear(int64_t rank, const control::Ready& memory);
  void hear(int64_t rank, const control::StepDone& step);
  void hear(int64_t rank, const control::EvaluationDone& evaluation);
  void hear(int64_t rank, const control::Traced& traced);
  void hear(int64_t rank, control::Finished);
  void hear(int64_t rank, const control::Failed& failed);

  void tell(int64_t rank, const control::Order& order) { channel_->send(rank, control::encode(order)); }
  bool is_everyone(int64_t count) const { return count == job_->mesh().ranks(); }
  std::string moment() const;

  const JobRequest& request_;
  JobObserver& observer_;
  const SupervisorAddress& self_;
  const std::function<void(JobResult)> on_success_;

  std::optional<PreparedJob> job_;
  std::optional<History> history_;
  std::optional<TemporaryFolder> socket_folder_;
  std::unique_ptr<Channel> channel_;
  std::vector<std::unique_ptr<ChildProcess>> ranks_;

  std::map<std::string, std::string> keys_;
  std::multimap<std::string, int64_t> awaited_keys_;
  int64_t greeted_ = 0;
  int64_t ready_ = 0;
  int64_t finished_ = 0;
  int64_t ended_ = 0;
  std::exception_ptr first_failure_;
};

}  // namespace troupe
