// Scores GRPO's generations in turn, on a thread of its own, so that the supervisor goes on watching the
// ranks.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "io/tokenizer/tokenizer.hpp"
#include "job/output/objective_state.hpp"
#include "job/rewards/job_rewards.hpp"
#include "job/setup/prepared_job.hpp"

namespace troupe {

class GenerationScorer {
 public:
  struct Result {
    ObjectiveState::Pending pending;  // It is scored, unless there is an error.
    std::string error;
  };

  // `on_result` is called from that thread.
  GenerationScorer(const PreparedJob& job, JobRewards rewards, std::function<void()> on_result);

  void score(control::Generation generation);
  std::vector<Result> take_results();

  // Drops all that has been asked for so far.
  void forget();

  // What completions.jsonl has of a scored generation.
  std::vector<Json> lines_of(const ObjectiveState::Pending& pending) const;

 private:
  void work(const std::stop_token& stop);
  void judge(ObjectiveState::Pending& pending, const std::stop_token& stop) const;
  std::string text_of(const Completion& completion) const;

  const PreparedJob& job_;
  const JobRewards rewards_;
  const Tokenizer tokenizer_;
  const std::function<void()> on_result_;

  std::mutex mutex_;
  std::condition_variable_any asked_;
  std::deque<control::Generation> waiting_;
  std::vector<Result> results_;
  int64_t era_ = 0;  // Counts the calls of forget().
  std::jthread thread_;
};

}  // namespace troupe
