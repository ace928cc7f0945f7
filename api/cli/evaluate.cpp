// `troupe evaluate` and `troupe predict`: a job whose ranks make one pass over some rows.
#include <spdlog/logger.h>
#include <unistd.h>

#include <fstream>

#include "api/cli/commands.hpp"
#include "api/cli/console.hpp"
#include "api/cli/json_output.hpp"
#include "api/cli/scoring.hpp"
#include "config/declarations.hpp"
#include "core/error.hpp"
#include "io/hub/hub_settings.hpp"
#include "io/input_file.hpp"
#include "io/json_file.hpp"
#include "job/setup/job_setup.hpp"
#include "job/setup/model_finder.hpp"
#include "model/weights/base_quantisation.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// A training job's file may be given, so settings that only training uses are no error.
bool matters_in_a_pass(const Declaration& setting) {
  const auto is_among = [](std::string_view word, std::initializer_list<std::string_view> words) {
    return std::ranges::count(words, word) > 0;
  };
  if (setting.name == "reward_timeout" || setting.name == "reward_funcs_dir") return true;
  if (is_among(setting.group, {"LoRA", "Optimizer", "Evaluation", "Recovery", "Output"})) {
    return is_among(setting.name,
                    {"adapter_name_or_path", "allow_other_base", "per_device_eval_batch_size",
                     "heartbeat_timeout", "kernel_timeout", "log_level", "disable_tqdm", "trace"});
  }
  return !is_among(setting.name, {"dataset_name", "dataset_mixture", "packing", "packing_strategy",
                                  "ignore_mismatched_sizes", "gradient_checkpointing",
                                  "activation_offloading", "offload_optimizer_device", "min_processes"});
}

std::string text_of(const GivenSettings& given, const std::string& name) {
  return given.contains(name) ? given.at(name).text : "";
}

// A job file's dataset_name holds the rows that it trained on, so it counts only as a flag or when alone.
GivenSettings rows_to_pass_over(const GivenSettings& given, const GivenSettings& flags) {
  if (flags.contains("dataset_name") && flags.contains("eval_dataset_name"))
    throw InputError("--dataset_name and --eval_dataset_name both name the rows; give one");
  if (flags.contains("dataset_name")) return {{"eval_dataset_name", given.at("dataset_name")}};
  if (given.contains("eval_dataset_name")) return {*given.find("eval_dataset_name")};
  if (given.contains("eval_split"))
    throw InputError(
        "the job holds rows out by eval_split (from {}); name a file of held-out rows with --dataset_name",
        given.at("eval_split").origin);
  // The job then finds the test split of each set.
  if (given.contains("dataset_mixture"))
    return {*given.find("dataset_mixture"), {"eval_on_start", {"true", "the command line"}}};
  if (!given.contains("dataset_name"))
    throw InputError("dataset_name is missing; give a data file or a folder of them");
  return {{"eval_dataset_name", given.at("dataset_name")}};
}

// A job file's objective, and how it sampled, are its training's. Without a flag for sampling, decoding is
// greedy.
void settle_prediction(GivenSettings& given, const GivenSettings& flags, int64_t max_new_tokens) {
  if (text_of(given, "objective") == "reward")
    given.insert({"num_labels", {"1", given.at("objective").origin}});
  std::erase_if(given, [&](const auto& entry) {
    const Declaration* setting = find_declaration(entry.first);
    return setting != nullptr && (setting->group == "Objective" || setting->group == "GRPO" ||
                                  setting->name.starts_with("reward_") || setting->name == "share_prompts" ||
                                  (setting->group == "Sampling" && !flags.contains(entry.first)));
  });
  if (!given.contains("top_k") && !given.contains("top_p"))
    given.insert({"temperature", {"0", "the default of predict"}});
  given.insert({"max_completion_length", {std::to_string(max_new_tokens), "max_new_tokens"}});
}

JobResult pass_over_rows(const JobArguments& command, JobTask task, const Environment& environment,
                         int64_t max_new_tokens = 0) {
  GivenSettings given = command.settings();
  const GivenSettings rows = rows_to_pass_over(given, command.flags);
  // A job file's adapter is the one that its run started from.
  if (command.flags.contains("model_name_or_path") && !command.flags.contains("adapter_name_or_path"))
    given.erase("adapter_name_or_path");
  std::erase_if(given, [](const auto& entry) {
    const Declaration* setting = find_declaration(entry.first);
    return setting != nullptr && !matters_in_a_pass(*setting);
  });
  if (given.contains("global_batch_size")) given.erase("gradient_accumulation_steps");
  if (task == JobTask::predict) settle_prediction(given, command.flags, max_new_tokens);
  const TemporaryFolder work(environment.temporary_folder());
  Console console(environment);
  const ModelNames names =
      ModelFinder(with_cache_dir(environment, text_of(given, "cache_dir")), work.path(), console)
          .completed({text_of(given, "model_name_or_path"), text_of(given, "adapter_name_or_path")});
  given.insert(rows.begin(), rows.end());
  for (const auto& [name, text] : {std::pair{"model_name_or_path", names.model},
                                   {"adapter_name_or_path", names.adapter},
                                   {"output_dir", work.path()},
                                   {"save_strategy", "no"}})
    given[name] = {text, "the command line"};
  const Settings settings = parse_settings(given);
  if (settings.num_machines > 1) throw InputError("this command runs on one machine; leave num_machines out");
  QuantisationFlags::among(given, settings).refuse_idle();

  JobResult result;
  on_console(unreported(given), environment, [&](JobRequest& request, JobObserver& observer) {
    request.task = task;
    result = run_job(request, observer);
  });
  return result;
}

// Earlier predictions may be replaced, but nothing else.
void check_output_file(const fs::path& file) {
  if (is_file(file)) {
    std::string line;
    std::getline(std::ifstream(file), line);
    const Json first = parse_json_or_null(line);
    const auto has_only = [&](std::initializer_list<const char*> keys) {
      return first.size() == keys.size() &&
             std::ranges::all_of(keys, [&](const char* key) { return first.contains(key); });
    };
    const bool is_prediction = has_only({"label", "score"}) || has_only({"labels", "scores"}) ||
                               has_only({"score"}) || has_only({"scores"}) || has_only({"completion"});
    if (fs::file_size(file) > 0 && !is_prediction)
      throw InputError("output_file {} exists, and does not hold predictions; choose another, or remove it",
                       file.string());
  }
  if (fs::is_directory(file)) throw InputError("output_file {} is a folder; name a file", file.string());
  if (::access((is_present(file) ? file : fs::absolute(file).parent_path()).c_str(), W_OK) != 0)
    throw InputError("cannot write output_file {}: {}; choose another", file.string(), system_reason());
}

// Of one row, in regression or with several labels.
Json prediction_of(const JobResult& result, std::span<const double> values) {
  const bool has_labels = result.problem == ProblemType::multi_label;
  if (!has_labels && values.size() == 1) return {{"score", values[0]}};
  Json line = has_labels ? Json{{"labels", Json::array()}} : Json::object();
  for (size_t id = 0; id < values.size(); ++id) {
    if (has_labels && values[id] > 0.5) line["labels"].push_back(result.class_names[id]);
  }
  line["scores"] = std::vector(values.begin(), values.end());
  return line;
}

}  // namespace

void run_command(const EvaluateCommand& command, const Environment& environment) {
  const JobResult result = pass_over_rows(command, JobTask::evaluate, environment);
  if (command.json) return print_json(scores_json(result));
  fmt::print("eval_loss {:.4f}{}\n", result.eval_loss.value(), metrics_text(result.metrics));
  if (result.metrics.f1) fmt::print("{}\n", class_table(result));
}

void run_command(const PredictCommand& command, const Environment& environment) {
  check_output_file(command.output_file);
  const JobResult result = pass_over_rows(command, JobTask::predict, environment, command.max_new_tokens);
  std::ofstream file(command.output_file);
  size_t rows = 0;
  const auto write = [&](const Json& line) {
    file << line.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
    ++rows;
  };
  const auto& [round, classes, probabilities, values] = result.predicted;
  for (size_t first = 0; first < values.size(); first += result.class_names.size())
    write(prediction_of(result, std::span(values).subspan(first, result.class_names.size())));
  for (size_t row = 0; row < classes.size(); ++row)
    write({{"label", result.class_names.at(classes[row])}, {"score", probabilities[row]}});
  for (const std::string& text : result.completions) write({{"completion", Json::parse(text)}});
  if (!file.flush()) throw RunError("cannot write {}: {}", command.output_file, system_reason());
  if (command.json) {
    Json summary{{"rows", rows}, {"output_file", command.output_file}};
    if (!result.completions.empty())
      summary.update({{"num_tokens", result.tokens}, {"runtime", result.seconds}});
    print_json(summary);
  }
  fmt::print(stderr, "Wrote the predictions for {} rows to {}\n", rows, command.output_file);
}

}  // namespace troupe
