// Owns one job: it prepares it, starts and watches its ranks, starts them again on a safer transport if a
// link is broken, and publishes the model. It alone decides to stop.
#pragma once

#include <set>

#include "actors/service/crew.hpp"
#include "actors/service/history.hpp"

namespace troupe {

// Its handlers block, and must all run on one thread that outlasts the ranks.
class Supervisor {
 public:
  // `on_success` follows the publishing. Any failure is thrown from a handler.
  Supervisor(const JobRequest& request, JobObserver& observer, const SupervisorAddress& self,
             std::function<void(JobResult)> on_success);

  void on(message::Start);
  void on(const message::RankSaid& said);
  void on(const message::RankEnded& ended);
  void on(message::GraceOver);
  void on(message::Stop);

 private:
  // How far the current attempt has come.
  struct Progress {
    int64_t ready = 0;
    int64_t finished = 0;
    int64_t ended = 0;
    std::exception_ptr first_failure;
    std::vector<std::string> link_faults;
  };

  void start_ranks();

  void hear(int64_t rank, const control::Ready& memory);
  void hear(int64_t rank, const control::StepDone& step);
  void hear(int64_t rank, const control::EvaluationDone& evaluation);
  void hear(int64_t rank, const control::Note& note);
  void hear(int64_t rank, const control::Traced& traced);
  void hear(int64_t rank, control::Finished);
  void hear(int64_t rank, const control::Failed& failed);

  std::exception_ptr error_for(int64_t rank, const control::Failed& failed) const;
  bool is_everyone(int64_t count) const { return count == job_->mesh().ranks(); }
  std::string moment() const;

  const JobRequest& request_;
  JobObserver& observer_;
  const SupervisorAddress& self_;
  const std::function<void(JobResult)> on_success_;

  std::optional<PreparedJob> job_;
  std::optional<History> history_;
  std::vector<control::Transport> transports_;  // One for each attempt.
  std::vector<std::string> link_faults_;        // One for each failed attempt.
  std::set<std::string> notes_;
  int64_t attempt_ = 0;
  Progress progress_;
  std::optional<Crew> crew_;
};

}  // namespace troupe
