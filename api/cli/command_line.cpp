#include "api/cli/command_line.hpp"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "api/cli/job_flags.hpp"
#include "config/number.hpp"
#include "config/spelling.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

// --max-length=512 is --max_length=512.
void respell_flags(std::vector<std::string>& arguments) {
  for (std::string& argument : arguments) {
    const std::string name = flag_name(argument);
    if (!name.empty()) argument.replace(2, name.size(), name);
  }
}

// CLI11's own range check lets a NaN through.
CLI::Validator number_up_to(double most) {
  return {[most](const std::string& text) {
            const std::optional<double> value = parse_number(text);
            return value && *value >= 0 && *value <= most
                       ? ""
                       : fmt::format("'{}' is not a number from 0 to {}", text, most);
          },
          ""};
}

template <class JobCommand>
CLI::App& add_job_command(CLI::App& app, const char* name, const char* help, JobCommand& command,
                          Command& chosen) {
  CLI::App& job = *app.add_subcommand(name, help);
  add_job_options(job, command);
  job.callback([&] { chosen = command; });
  return job;
}

void add_verify(CLI::App& app, VerifyCommand& command, Command& chosen) {
  CLI::App& verify =
      add_job_command(app, "verify", "Check that a job's layout gives the one-rank result", command, chosen);
  verify.add_option("--steps", command.options.steps, "Steps to compare [3]")->check(CLI::Range(1, 100));
  verify
      .add_option("--tolerance", command.options.tolerance,
                  "The relative difference allowed; by default it follows from the precision")
      ->check(number_up_to(1));
}

void add_data(CLI::App& app, DataCommand& command, Command& chosen) {
  add_job_command(app, "data", "Show a job's rows as the model sees them, and count their faults", command,
                  chosen)
      .add_option("--rows", command.rows, "How many rows to show, or all [3]")
      ->type_name("N");
}

void add_train(CLI::App& app, TrainCommand& command, Command& chosen) {
  CLI::App& train = add_job_command(app, "train", "Fine-tune a model", command, chosen);
  train.footer(
      "Example:\n  troupe train --model_name_or_path HuggingFaceTB/SmolLM2-135M-Instruct --dataset_name "
      "rows.jsonl \\\n"
      "      --num_processes 2 --tensor_parallel_size 2 --output_dir out");
}

void add_generate(CLI::App& app, GenerateCommand& command, Command& chosen) {
  CLI::App& generate = *app.add_subcommand("generate", "Continue a prompt with a saved model");
  generate.option_defaults()->always_capture_default();
  generate
      .add_option("--model_name_or_path", command.model_name_or_path, "A model folder, or a name on the hub")
      ->required();
  generate.add_option("--model_revision", command.model_revision,
                      "The branch, tag or commit to fetch from the hub");
  generate.add_option("--prompt", command.prompts, "The text to continue; may be repeated")
      ->allow_extra_args(false)
      ->default_str("");
  generate.add_flag("--chat", command.chat, "Give each prompt to the chat template as a user's turn");
  generate.add_option("--input_ids", command.input_ids, "Ids to continue instead, such as 1,2,3")
      ->delimiter(',')
      ->check(number_up_to(std::numeric_limits<int32_t>::max()))
      ->default_str("");
  generate.add_option("--max_new_tokens", command.max_new_tokens, "Stop after this many tokens")
      ->check(CLI::Range(1, 1 << 20));
  generate.add_option("--temperature", command.sampling.temperature, "0 always takes the likeliest token")
      ->check(number_up_to(100));
  generate.add_option("--top_k", command.sampling.top_k, "Sample among this many tokens; 0 for all")
      ->check(CLI::Range(0, 1 << 20));
  generate
      .add_option("--top_p", command.sampling.top_p,
                  "Sample among the likeliest tokens with this much probability")
      ->check(number_up_to(1));
  generate.add_option("--seed", command.seed, "Seeds the sampling");
  generate.add_flag("--json", command.json, "Print the completions as JSON");
  generate.callback([&] { chosen = command; });
}

void add_merge(CLI::App& app, MergeCommand& command, Command& chosen) {
  CLI::App& merge = *app.add_subcommand("merge", "Fold a LoRA adapter into its model");
  merge
      .add_option("--adapter_name_or_path", command.adapter_name_or_path,
                  "A PEFT adapter's folder, or a name on the hub")
      ->required();
  merge.add_option("--model_name_or_path", command.model_name_or_path,
                   "By default the model that the adapter names");
  merge
      .add_option("--model_revision", command.model_revision,
                  "The branch, tag or commit to fetch from the hub")
      ->capture_default_str();
  merge.add_option("--output_dir", command.output_dir, "Receives the merged model")->required();
  merge.add_flag("--overwrite_output_dir", command.overwrite_output_dir,
                 "Replace a model that is already there");
  merge.add_option("--save_dtype", command.save_dtype, "The saved weights' type; by default the model's own");
  merge.callback([&] { chosen = command; });
}

void add_demo(CLI::App& app, DemoCommand& command, Command& chosen) {
  CLI::App& demo =
      *app.add_subcommand("demo", "Train a small model from scratch on four ranks, and show what it learned");
  demo.add_option("--output_dir", command.output_dir, "Keep the model here");
  demo.add_flag("--overwrite_output_dir", command.overwrite_output_dir,
                "Replace a model that is already there");
  demo.add_flag("--json", command.json, "Print the score as JSON");
  demo.callback([&] { chosen = command; });
}

void add_doctor(CLI::App& app, DoctorCommand& command, Command& chosen) {
  CLI::App& doctor =
      *app.add_subcommand("doctor", "Check the driver, the libraries, the GPUs and their links");
  doctor.add_flag("--json", command.json, "Print the findings as JSON");
  doctor.callback([&] { chosen = command; });
}

// Only a supervisor runs these two, so the help leaves them out.
void add_survey(CLI::App& app, SurveyArguments& command, Command& chosen) {
  CLI::App& survey = *app.add_subcommand("survey")->group("");
  survey.add_option("descriptor", command.descriptor)->required();
  survey.callback([&] { chosen = command; });
}

void add_rank(CLI::App& app, WorkerArguments& command, Command& chosen) {
  CLI::App& rank = *app.add_subcommand("rank")->group("");
  rank.add_option("index", command.rank)->required();
  rank.add_option("endpoint", command.endpoint)->required();
  rank.add_option("supervisor", command.supervisor)->required();
  rank.callback([&] { chosen = command; });
}

// CLI11 would only list what it could not place.
const CLI::App& command_named(const CLI::App& app, const std::string& name) {
  std::vector<std::string> shown;
  for (const CLI::App* command : app.get_subcommands([](const CLI::App*) { return true; })) {
    if (command->get_name() == name) return *command;
    if (!command->get_group().empty()) shown.push_back(command->get_name());
  }
  throw InputError("'{}' is not a command; use {} or {}", name,
                   fmt::join(shown.begin(), shown.end() - 1, ", "), shown.back());
}

void refuse_unknown_flags(const CLI::App& command, const std::vector<std::string>& arguments) {
  std::vector<std::string_view> known;
  for (const CLI::Option* option : command.get_options())
    known.insert(known.end(), option->get_lnames().begin(), option->get_lnames().end());
  for (const std::string& argument : arguments) {
    const std::string name = flag_name(argument);
    if (name.empty() || std::find(known.begin(), known.end(), name) != known.end()) continue;
    throw InputError(
        "--{} is not a setting of troupe {}; the nearest is --{}, and `troupe {} --help` lists all", name,
        command.get_name(), nearest_spelling(name, known), command.get_name());
  }
}

}  // namespace

Command parse_command_line(std::vector<std::string> arguments) {
  CLI::App app("troupe trains transformers. Every parallel layout gives the one-device result.", "troupe");
  app.set_version_flag("--version", "troupe " TROUPE_VERSION);
  app.require_subcommand(1);
  app.get_formatter()->column_width(36);

  Command chosen;
  DemoCommand demo;
  TrainCommand train;
  PlanCommand plan;
  DataCommand data;
  VerifyCommand verify;
  GenerateCommand generate;
  MergeCommand merge;
  WorkerArguments rank;
  DoctorCommand doctor;
  SurveyArguments survey;
  add_demo(app, demo, chosen);
  add_train(app, train, chosen);
  add_job_command(app, "plan", "Show a job's layout, memory and traffic, with no GPU and no weights", plan,
                  chosen);
  add_data(app, data, chosen);
  add_verify(app, verify, chosen);
  add_generate(app, generate, chosen);
  add_merge(app, merge, chosen);
  add_doctor(app, doctor, chosen);
  add_survey(app, survey, chosen);
  add_rank(app, rank, chosen);
  if (arguments.empty()) return PrintCommand{app.help()};

  GivenSettings flags;
  if (!arguments[0].starts_with('-')) {
    const CLI::App& command = command_named(app, arguments[0]);
    flags = take_settings(command, arguments);
    respell_flags(arguments);
    refuse_unknown_flags(command, arguments);
  }
  std::reverse(arguments.begin(), arguments.end());
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return PrintCommand{app.help()};
  } catch (const CLI::CallForVersion& version) {
    return PrintCommand{std::string(version.what()) + "\n"};
  } catch (const CLI::Error& error) {
    throw InputError("{}; --help shows the usage", error.what());
  }
  std::visit(
      [&]<class Chosen>(Chosen& command) {
        if constexpr (std::is_base_of_v<JobArguments, Chosen>) command.flags = std::move(flags);
      },
      chosen);
  return chosen;
}

}  // namespace troupe
