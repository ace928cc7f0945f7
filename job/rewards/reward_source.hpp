// What scores a generation's completions for GRPO: Python functions, a reward model, or an app's own code.
#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "config/problem_type.hpp"

namespace troupe {

struct RewardQuery {
  struct Completion {
    std::string row;  // A JSON object of its row's columns. "prompt" is a text or a list of messages.
    std::vector<int32_t> ids;  // With the stop token, if it has one.
    std::string text;          // Without special tokens.
  };

  std::vector<Completion> completions;
  int64_t steps_done = 0;  // Before the first step that trains on them, or before their evaluation.
  int64_t max_steps = 0;
  double epoch = 0;
};

struct RewardAnswer {
  std::vector<std::vector<double>> rewards;  // By function, then by completion. NaN stands for None.
  NamedMetrics metrics;                      // The means of what log_metric was given.
  std::vector<std::string> extras;           // Empty, or for each completion a JSON object from log_extra.
};

class RewardSource {
 public:
  virtual ~RewardSource() = default;

  // One for each of its functions, as the log has them.
  virtual std::vector<std::string> names() const = 0;

  // Before step 1: throws InputError if it could not score every completion of this row. It runs no code of
  // the user's.
  virtual void check(const std::string& /*row*/) {}

  // Blocks, on one thread at a time. Throws RunError, which names the function, if one fails, takes longer
  // than reward_timeout or gives anything but a finite number or None for each completion. Throws JobStopped
  // soon after `stop`.
  virtual RewardAnswer score(const RewardQuery& query, const std::stop_token& stop) = 0;
};

// An app's reward function. It gives a number for each completion, or NaN for none.
struct AppReward {
  std::string name;
  std::function<std::vector<double>(const RewardQuery&)> function;
};

}  // namespace troupe
