// Runs a training job from inside an app. docs/embedding.md is the guide.
#pragma once

#include <cstdint>
#include <filesystem>
#include <forward_list>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace troupe {
inline namespace v1 {

// Settings or a row that troupe does not take. The message names the cause and a way out.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// One row of training data, in any of the formats that a JSON Lines file may have.
struct Row {
  struct Message {
    std::string role;
    std::string content;
  };

  // These throw Refusal for text that is not UTF-8.
  static Row text(std::string_view text);
  static Row completion(std::string_view prompt, std::string_view completion);
  static Row chat(const std::vector<Message>& messages);
  static Row labelled(std::string_view text, int64_t label);
  // One number for each of the model's scores: regression's targets, or 0 or 1 for each of several labels.
  static Row scored(std::string_view text, const std::vector<double>& values);
  static Row tokens(const std::vector<int32_t>& input_ids, const std::vector<int32_t>& labels = {});

  std::string json;  // One object.
};

// What a job measures beside its loss, by the keys of its log, such as "reward" or "eval_rewards/margins".
struct NamedValues {
  std::optional<double> find(std::string_view name) const {
    for (const auto& [key, value] : all) {
      if (key == name) return value;
    }
    return std::nullopt;
  }

  std::forward_list<std::pair<std::string, double>> all;  // Sorted by name.
};

namespace event {

// The ranks are ready, at first and after each restart.
struct Started {
  int64_t steps = 0;
  int64_t steps_done = 0;
  int64_t global_batch = 0;
};

// There is room for more rows, at first and after each step.
struct RowsWanted {
  int64_t rows_fed = 0;
  int64_t count = 0;
};

struct Step {
  int64_t step = 0;
  double loss = 0;
  double grad_norm = 0;
  double learning_rate = 0;
  int64_t tokens = 0;
  double seconds = 0;
  bool skipped = false;  // Its gradient overflowed in fp16.
  NamedValues metrics;   // Of this step alone.
};

struct Evaluation {
  int64_t step = 0;
  double loss = 0;
  std::optional<double> accuracy;  // A classifier's, as is the F1.
  std::optional<double> f1;
  std::optional<double> f1_micro;  // With several labels a row.
  std::optional<double> mse;       // In regression, like the next two.
  std::optional<double> mae;
  std::optional<double> pearson;
  NamedValues metrics;  // All that it has, those above too.
};

// Downloading or reading.
struct Transfer {
  std::string what;
  int64_t bytes_done = 0;
  int64_t bytes_total = 0;
};

// Always the last event. No rank is left, and output_dir is free for another job.
struct Ended {
  enum class State { succeeded, cancelled, refused, failed };

  State state = State::failed;
  std::string message;  // Why it was refused or failed.
  int64_t steps_done = 0;
  std::optional<double> train_loss;  // The mean over all steps, if it succeeded.
  std::optional<double> eval_loss;   // The latest, if it succeeded.
  std::string dtype;                 // The compute type, such as "bfloat16", if it succeeded.
  int64_t slow_calls = 0;            // Attention calls and large matmuls that missed a GPU's fast path.

  bool succeeded() const { return state == State::succeeded; }
};

}  // namespace event

// Later releases may add kinds of event.
using JobUpdate = std::variant<event::Started, event::RowsWanted, event::Step, event::Evaluation,
                               event::Transfer, event::Ended>;

enum class LogLevel { debug, info, warning, error };

struct JobOptions {
  // As troupe train's flags, without their dashes. "config" names a job file.
  std::map<std::string, std::string> settings;

  // The app feeds rows in the place of dataset_name. That needs max_steps and max_length.
  bool feeds_rows = false;

  // Both are called one at a time, on a thread of the job's, which waits for them. If one throws, the job
  // fails.
  std::function<void(const JobUpdate&)> on_event;
  std::function<void(LogLevel, std::string_view)> log;

  // If present, the ranks run the app's own program, whose rank_main() gets this text. See hooks.hpp.
  std::optional<std::string> hooks;

  // By default, the troupe program that was installed with the library.
  std::filesystem::path worker_program;
};

// One of GRPO's reward functions.
struct Reward {
  struct Completion {
    std::string row;           // A JSON object of its row's columns, with the prompt under "prompt".
    std::string text;          // Without special tokens.
    std::vector<int32_t> ids;  // With the stop token, if it has one.
  };

  // A whole generation. The completions of one prompt are next to each other.
  struct Query {
    std::vector<Completion> completions;
    int64_t steps_done = 0;
    int64_t max_steps = 0;
    double epoch = 0;
  };

  std::string name;  // For the log.

  // Returns a finite number for each completion, or NaN for none. A job's functions are called one at a time,
  // perhaps while on_event or log runs. A call that exceeds reward_timeout fails the job and is left running.
  std::function<std::vector<double>(const Query&)> function;
};

// Any thread may call any member. A callback must not call those that block.
class Job {
 public:
  enum class Fed {
    taken,
    full,   // Not taken: try again after the next RowsWanted.
    closed  // Not taken: the job has all its rows, or is over.
  };

  // Starts the job and returns. Throws Refusal for an unknown setting or a bad value. Whatever else troupe
  // train would refuse ends the job as refused.
  explicit Job(JobOptions options);
  // For the objective grpo. These rewards follow those that the settings name, in reward_weights too.
  Job(JobOptions options, std::vector<Reward> rewards);
  Job(Job&&) noexcept;
  Job& operator=(Job&&) noexcept;

  // Cancels the job, and blocks until it has ended.
  ~Job();

  // Blocks until there is room, and returns whether the row was taken. A bad row throws Refusal, and the job
  // goes on without it.
  bool feed(const Row& row);
  Fed try_feed(const Row& row);

  // Blocks until the job has read its model. A job that resumes counts the rows that it had before.
  int64_t rows_fed();

  // No more rows will come. If they are too few for max_steps, the job trains the whole steps that they fill,
  // saves a checkpoint and ends as refused.
  void end_rows();

  // Returns at once. The job finishes the steps in progress, saves a checkpoint and ends.
  void cancel();

  // Blocks until the job has ended.
  event::Ended wait();

 private:
  class Run;
  std::unique_ptr<Run> run_;
};

}  // namespace v1
}  // namespace troupe
