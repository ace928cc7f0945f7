// The flags of the commands that need no service.
#include "api/cli/subcommand.hpp"
#include "config/declarations.hpp"
#include "config/setting_value.hpp"

namespace troupe {
namespace {

// As in a job, a switch may be followed by true or false.
void add_quantisation(CLI::App& options, QuantisationFlags& flags) {
  const auto add = [&](const std::string& name, const std::function<void(const std::string&)>& take) {
    return options.add_option_function<std::string>("--" + name, take,
                                                    std::string(find_declaration(name)->help));
  };
  const auto add_switch = [&](const std::string& name, std::optional<bool>& flag) {
    add(name, [&flag](const std::string& text) { flag = text.empty() || parse_truth(text) == true; })
        ->expected(0, 1)
        ->type_name("")
        ->check([](const std::string& text) { return parse_truth(text) ? "" : "it takes true or false"; });
  };
  add_switch("load_in_4bit", flags.load_in_4bit);
  add_switch("load_in_8bit", flags.load_in_8bit);
  add("bnb_4bit_quant_type", [&flags](const std::string& text) {
    flags.bnb_4bit_quant_type = text;
  })->check(CLI::IsMember({"nf4", "fp4"}));
  add_switch("use_bnb_nested_quant", flags.use_bnb_nested_quant);
}

void add_verify(CLI::App& app, Command& chosen) {
  const auto [verify, command] = add_command<VerifyCommand>(
      app, "verify", "Check that a job's layout gives the one-rank result", chosen);
  verify.add_option("--steps", command.options.steps, "Steps to compare [3]")->check(CLI::Range(1, 100));
  verify
      .add_option("--tolerance", command.options.tolerance,
                  "The relative difference allowed; by default it follows from the precision")
      ->check(number_between(0, 1));
}

void add_data(CLI::App& app, Command& chosen) {
  const auto [data, command] = add_command<DataCommand>(
      app, "data", "Show a job's rows as the model sees them, and count their faults", chosen);
  data.add_option("--rows", command.rows, "How many rows to show, or all [3]")->type_name("N");
}

void add_train(CLI::App& app, Command& chosen) {
  const auto [train, command] = add_command<TrainCommand>(app, "train", "Fine-tune a model", chosen);
  train.footer(
      "Example:\n  troupe train --model_name_or_path HuggingFaceTB/SmolLM2-135M-Instruct --dataset_name "
      "rows.jsonl \\\n"
      "      --num_processes 2 --tensor_parallel_size 2 --output_dir out");
}

// `troupe train` under the name of each further objective. parse_command_line sets that by the name.
void add_objectives(CLI::App& app, Command& chosen) {
  const auto add = [&](const char* name, const char* help, std::string_view flags) {
    add_command<TrainCommand>(app, name, help, chosen)
        .options.footer(
            fmt::format("Example:\n  troupe {} --model_name_or_path HuggingFaceTB/SmolLM2-135M-Instruct \\\n"
                        "      {} --output_dir out",
                        name, flags));
  };
  add("dpo", "Tune a model on pairs of a chosen and a rejected answer",
      "--dataset_name pairs.jsonl --beta 0.1");
  add("kto", "Tune a model on answers that are labelled good or bad", "--dataset_name labelled.jsonl");
  add("reward", "Train a reward model on pairs of a chosen and a rejected answer",
      "--dataset_name pairs.jsonl");
  add("grpo", "Tune a model on its own completions, by their rewards",
      "--dataset_name prompts.jsonl --reward_funcs my_rewards.is_correct");
}

void add_generate(CLI::App& app, Command& chosen) {
  const auto [generate, command] =
      add_command<GenerateCommand>(app, "generate", "Continue a prompt with a saved model", chosen);
  generate.option_defaults()->always_capture_default();
  generate.add_option("--model_name_or_path", command.model_name_or_path,
                      "A model, an adapter or a checkpoint, or a name on the hub");
  generate.add_option("--adapter_name_or_path", command.adapter_name_or_path, "An adapter for that model");
  generate.add_flag("--allow_other_base", command.allow_other_base,
                    "Take the adapter although it was trained on other weights");
  generate.add_option("--model_revision", command.model_revision,
                      "The branch, tag or commit to fetch from the hub");
  add_quantisation(generate, command.quantisation);
  generate.add_option("--system_prompt", command.system_prompt,
                      "Opens each conversation, and implies --chat");
  generate.add_option("--prompt", command.prompts, "The text to continue; may be repeated")
      ->allow_extra_args(false)
      ->default_str("");
  generate.add_flag("--chat", command.chat, "Give each prompt to the chat template as a user's turn");
  generate.add_option("--input_ids", command.input_ids, "Ids to continue instead, such as 1,2,3")
      ->delimiter(',')
      ->check(number_between(0, std::numeric_limits<int32_t>::max()))
      ->default_str("");
  generate.add_option("--max_new_tokens", command.max_new_tokens, "Stop after this many tokens")
      ->check(CLI::Range(1, 1 << 20));
  generate.add_option("--temperature", command.sampling.temperature, "0 always takes the likeliest token")
      ->check(number_between(0, 100));
  generate.add_option("--top_k", command.sampling.top_k, "Sample among this many tokens; 0 for all")
      ->check(CLI::Range(0, 1 << 20));
  generate
      .add_option("--top_p", command.sampling.top_p,
                  "Sample among the likeliest tokens with this much probability")
      ->check(number_between(0, 1));
  generate.add_option("--seed", command.seed, "Seeds the sampling");
  generate.add_option("--tensor_parallel_size", command.tensor_parallel_size, "Ranks that split each layer")
      ->check(CLI::Range(1, 1024));
  generate.add_flag("--use_cpu", command.use_cpu, "Use the CPU even if there are GPUs");
  generate.add_flag("--json", command.json, "Print the completions as JSON");
}

void add_predict(CLI::App& app, Command& chosen) {
  const auto [predict, command] = add_command<PredictCommand>(
      app, "predict", "Write each row's label, or a language model's completion", chosen);
  predict.add_option("--output_file", command.output_file, "Receives a line of JSON for each row")
      ->required();
  predict.add_option("--max_new_tokens", command.max_new_tokens, "The longest completion")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
}

void add_export(CLI::App& app, Command& chosen) {
  const auto [options, command] =
      add_command<ExportCommand>(app, "export", "Write a checkpoint's model or adapter", chosen);
  options.add_option("--model_name_or_path", command.model_name_or_path, "A checkpoint's folder")->required();
  options.add_option("--output_dir", command.output_dir, "Receives the model")->required();
  options.add_flag("--overwrite_output_dir", command.overwrite_output_dir,
                   "Replace a model that is already there");
}

void add_merge(CLI::App& app, Command& chosen) {
  const auto [merge, command] =
      add_command<MergeCommand>(app, "merge", "Fold a LoRA adapter into its model", chosen);
  merge
      .add_option("--adapter_name_or_path", command.adapter_name_or_path,
                  "A PEFT adapter's folder or checkpoint, or a name on the hub")
      ->required();
  merge.add_option("--model_name_or_path", command.model_name_or_path,
                   "By default the model that the adapter names");
  merge.add_option("--model_revision", command.model_revision,
                   "The branch, tag or commit to fetch from the hub; by default the adapter's");
  merge.add_option("--cache_dir", command.cache_dir, "Where models from the hub are kept");
  merge.add_flag("--allow_other_base", command.allow_other_base,
                 "Merge although the adapter was trained on other weights");
  merge.add_flag("--allow_unused_weights", command.allow_unused_weights,
                 "Merge although config.json has no place for some stored tensors");
  add_quantisation(merge, command.quantisation);
  merge
      .add_flag(
          "--original_base", command.original_base,
          "Merge into the unquantised weights, not the decoded ones that the adapter was trained against")
      ->excludes("--load_in_4bit", "--load_in_8bit");
  merge.add_option("--output_dir", command.output_dir, "Receives the merged model")->required();
  merge.add_flag("--overwrite_output_dir", command.overwrite_output_dir,
                 "Replace a model that is already there");
  merge
      .add_option("--save_dtype", command.save_dtype,
                  "The saved weights' type; a 16-bit one can round a small adapter away")
      ->capture_default_str();
}

void add_demo(CLI::App& app, Command& chosen) {
  const auto [demo, command] = add_command<DemoCommand>(
      app, "demo", "Train a small model from scratch on four ranks, and show what it learned", chosen);
  demo.add_option("--output_dir", command.output_dir, "Keep the model here");
  demo.add_flag("--overwrite_output_dir", command.overwrite_output_dir,
                "Replace a model that is already there");
  demo.add_flag("--json", command.json, "Print the score as JSON");
}

void add_doctor(CLI::App& app, Command& chosen) {
  const auto [doctor, command] = add_command<DoctorCommand>(
      app, "doctor", "Check the driver, the libraries, the GPUs and their links", chosen);
  doctor.add_flag("--json", command.json, "Print the findings as JSON");
}

// Only a supervisor runs these, so the help leaves them out.
void add_survey(CLI::App& app, Command& chosen) {
  const auto [survey, command] = add_command<SurveyArguments>(app, "survey", "", chosen);
  survey.group("");
  survey.add_option("descriptor", command.descriptor)->required();
}

void add_read(CLI::App& app, Command& chosen) {
  const auto [read, command] = add_command<ReaderArguments>(app, "read", "", chosen);
  read.group("");
  read.add_option("descriptor", command.descriptor)->required();
  read.add_option("supervisor", command.supervisor)->required();
}

void add_score(CLI::App& app, Command& chosen) {
  const auto [score, command] = add_command<ScorerArguments>(app, "score", "", chosen);
  score.group("");
  score.add_option("descriptor", command.descriptor)->required();
}

void add_rank(CLI::App& app, Command& chosen) {
  const auto [rank, command] = add_command<WorkerArguments>(app, "rank", "", chosen);
  rank.group("");
  rank.add_option("index", command.rank)->required();
  rank.add_option("endpoint", command.endpoint)->required();
  rank.add_option("supervisor", command.supervisor)->required();
}

}  // namespace

void add_local_commands(CLI::App& app, Command& chosen) {
  add_demo(app, chosen);
  add_train(app, chosen);
  add_objectives(app, chosen);
  add_command<PlanCommand>(app, "plan", "Show a job's layout, memory and traffic, with no GPU and no weights",
                           chosen);
  add_data(app, chosen);
  add_verify(app, chosen);
  add_command<EvaluateCommand>(app, "evaluate", "Score a model, an adapter or a checkpoint on some rows",
                               chosen);
  add_predict(app, chosen);
  add_generate(app, chosen);
  add_export(app, chosen);
  add_merge(app, chosen);
  add_doctor(app, chosen);
  for (const char* name : {"demo", "train", "dpo", "kto", "reward", "grpo"})
    app.get_subcommand(name)->group("Training");
  for (const char* name : {"evaluate", "predict", "generate", "export", "merge"})
    app.get_subcommand(name)->group("Using a model");
  for (const char* name : {"plan", "data", "verify", "doctor"})
    app.get_subcommand(name)->group("Checking a job");
  add_survey(app, chosen);
  add_read(app, chosen);
  add_score(app, chosen);
  add_rank(app, chosen);
}

}  // namespace troupe
