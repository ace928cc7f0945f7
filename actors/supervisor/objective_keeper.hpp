// The supervisor's part in DPO, KTO and GRPO. It keeps what a checkpoint needs of them, has generations
// scored, and logs their completions. For any other objective it does nothing.
#pragma once

#include "actors/supervisor/generation_scorer.hpp"
#include "job/output/completion_log.hpp"

namespace troupe {

class ObjectiveKeeper {
 public:
  // Starts the reward sources, and throws InputError if one is faulty. `on_rewards` is called from another
  // thread when take_scores() has something new.
  ObjectiveKeeper(const PreparedJob& job, const JobRequest& request, std::filesystem::path output,
                  JobObserver& observer, std::function<void()> on_rewards);

  // Adds what the ranks of a new attempt need to know. `kept` is the state() that goes with a snapshot.
  void begin_attempt(control::Resumption& resumption, const ObjectiveState* kept);

  void hear(const control::References& references) { state_.references = references; }
  void hear(control::ReferenceProgress progress);
  void hear(const control::Generation& generation);
  void note_step(int64_t step);

  // The orders that the ranks have yet to get. Throws RunError if a reward has failed.
  std::vector<control::Scored> take_scores();

  const ObjectiveState& state() const { return state_; }
  void save(const ObjectiveState& state, const std::filesystem::path& checkpoint) const;

 private:
  bool has_state() const { return settings_.has_reference() || scorer_; }
  bool logs_completions() const { return settings_.log_completions && job_.workload().trains; }
  void warn_if_idle(const ObjectiveState::Pending& pending, bool is_last);

  const PreparedJob& job_;
  const Settings& settings_;
  const std::filesystem::path output_;
  spdlog::logger& log_;
  std::vector<control::Generation>* const replayed_;
  ObjectiveState state_;
  std::vector<control::Scored> unsent_;
  int64_t tenths_reported_ = 0;
  int64_t generations_ = 0;       // That this job has begun to train on.
  int64_t idle_generations_ = 0;  // The latest so many of them had no gradient to give.
  bool has_warned_of_no_reward_ = false;
  std::optional<CompletionLog> completions_;
  std::optional<GenerationScorer> scorer_;
};

}  // namespace troupe
