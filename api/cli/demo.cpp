#include "api/cli/commands.hpp"
#include "api/cli/complete_prompts.hpp"
#include "api/cli/demo_task.hpp"
#include "api/cli/json_output.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "model/sampling/stop_ids.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr int64_t demo_steps = 400;
constexpr int64_t rows_per_device = 16;
constexpr int64_t data_ranks = 2;
constexpr int64_t tensor_ranks = 2;
constexpr int64_t held_out = 200;
constexpr int64_t shown_answers = 6;

GivenSettings demo_settings(const DemoCommand& command, const fs::path& work) {
  GivenSettings given;
  const auto set = [&](const char* name, const auto& value) {
    given[name] = {fmt::format("{}", value), "the demo"};
  };
  set("model_name_or_path", (work / "untrained").string());
  set("dataset_name", (work / "train.jsonl").string());
  set("eval_dataset_name", (work / "held_out.jsonl").string());
  set("output_dir", command.output_dir.empty() ? (work / "trained").string() : command.output_dir);
  set("overwrite_output_dir", command.overwrite_output_dir);
  set("use_cpu", true);
  set("save_strategy", "no");
  set("num_processes", data_ranks * tensor_ranks);
  set("tensor_parallel_size", tensor_ranks);
  set("zero_stage", 1);
  set("per_device_train_batch_size", rows_per_device);
  set("per_device_eval_batch_size", 50);
  set("max_steps", demo_steps);
  set("learning_rate", 5e-3);
  set("adam_beta2", 0.98);
  set("warmup_steps", 20);
  set("logging_steps", 50);
  return given;
}

std::vector<std::string> answers(const fs::path& model, const std::vector<DateRow>& rows,
                                 const Environment& environment) {
  constexpr int64_t longest_answer = 12;
  const Tokenizer tokenizer(model);
  std::vector<std::vector<int32_t>> prompts;
  prompts.reserve(rows.size());
  for (const DateRow& row : rows) prompts.push_back(tokenizer.encode(row.prompt));
  std::vector<std::string> texts;
  for (const std::vector<int32_t>& ids :
       complete_prompts({{"model_name_or_path", model}}, prompts, stop_ids(model, &tokenizer), longest_answer,
                        environment))
    texts.push_back(tokenizer.decode(ids));
  return texts;
}

}  // namespace

void run_command(const DemoCommand& command, const Environment& environment) {
  fmt::print(stderr, "Teaching a small Llama, from random weights, to rewrite dates in ISO form.\n\n");
  const TemporaryFolder work(environment.temporary_folder());
  std::vector<DateRow> training = date_rows(demo_steps * rows_per_device * data_ranks + held_out);
  const std::vector<DateRow> unseen(training.end() - held_out, training.end());
  training.resize(training.size() - held_out);
  write_rows(work.path() / "train.jsonl", training);
  write_rows(work.path() / "held_out.jsonl", unseen);
  write_untrained_model(work.path() / "untrained");

  const JobResult result = train_on_console(demo_settings(command, work.path()), environment);

  const std::vector<std::string> before =
      answers(work.path() / "untrained", {unseen.begin(), unseen.begin() + shown_answers}, environment);
  const std::vector<std::string> after = answers(result.output_dir, unseen, environment);
  int64_t right = 0;
  for (size_t i = 0; i < unseen.size(); ++i) right += after[i] == unseen[i].completion ? 1 : 0;
  if (command.json) {
    print_json({{"right", right}, {"held_out", held_out}, {"eval_loss", result.eval_loss.value()}});
  } else {
    fmt::print("\n{:<24}{:<16}{}\n", "Unseen prompt", "Before", "After");
    for (int64_t i = 0; i < shown_answers; ++i)
      fmt::print("{:<24}{:<16}{}\n", unseen[i].prompt, before[i], after[i]);
    fmt::print("\n{} of {} unseen dates are exactly right.\n", right, held_out);
    if (command.output_dir.empty()) {
      fmt::print("That folder was temporary. To keep the model: troupe demo --output_dir DIR\n");
    } else {
      fmt::print("Try your own: troupe generate --model_name_or_path {} --prompt '9 May 1950 = '\n",
                 command.output_dir);
    }
  }
  if (right < held_out * 9 / 10)
    throw RunError("the model got only {} of {} dates right, so training is broken on this machine", right,
                   held_out);
}

}  // namespace troupe
