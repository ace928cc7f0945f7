#include "config/objectives.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/compat/flag_rules.hpp"
#include "config/number.hpp"
#include "config/setting_value.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

// The defaults are TRL's. Lists are separated by spaces.
struct ObjectiveFacts {
  std::string_view settings;  // Those that some other objective refuses.
  std::string_view losses;    // The first is the default.
  std::string_view metrics;   // Those that can choose the best model, beside the loss.
  double learning_rate = 0;
  double beta = 0;
  bool disables_dropout = false;
};

// In the order of Goal.
constexpr std::array<ObjectiveFacts, objective_names.size()> objective_facts{{
    {.metrics = "accuracy f1 f1_micro mse mae pearson"},
    {"beta loss_type loss_weights disable_dropout label_smoothing max_prompt_length",
     "sigmoid robust hinge ipo sigmoid_norm sft apo_zero apo_down kto_pair",
     "rewards/accuracies rewards/margins", 1e-6, 0.1, true},
    {"beta loss_type disable_dropout max_prompt_length desirable_weight undesirable_weight",
     "kto apo_zero_unpaired", "rewards/margins", 1e-6, 0.1, true},
    {"disable_dropout center_rewards_coefficient", "sigmoid", "accuracy", 1e-4, 0, true},
    {"beta loss_type disable_dropout max_prompt_length num_generations num_generations_eval "
     "generation_batch_size steps_per_generation num_iterations epsilon epsilon_high scale_rewards "
     "mask_truncated_completions use_bias_correction_kl reward_funcs reward_model_name_or_path "
     "reward_weights async_scoring",
     "dapo grpo dr_grpo bnpo", "reward", 1e-6, 0, false},
}};

constexpr std::string_view built_in_rewards =
    "accuracy_reward reasoning_accuracy_reward think_format_reward get_soft_overlong_punishment";

const ObjectiveFacts& facts_of(const Settings& settings) {
  return objective_facts.at(static_cast<size_t>(settings.goal()));
}

bool has_word(std::string_view list, std::string_view word) {
  return std::ranges::count(words_of(list), word) > 0;
}

// "`troupe dpo` or `troupe kto`": the commands whose `list` has the word. Empty if none has.
std::string commands_with(std::string_view ObjectiveFacts::*list, std::string_view word) {
  std::vector<std::string> commands;
  for (size_t goal = 1; goal < objective_facts.size(); ++goal) {
    if (has_word(objective_facts[goal].*list, word))
      commands.push_back(fmt::format("`troupe {}`", objective_names[goal]));
  }
  return fmt::format("{}", fmt::join(commands, " or "));
}

std::string command_note() { return note_name(NoteKind::pending, "command"); }

void follow_command(SettingsLayer& layer) {
  const std::optional<GivenValue> command = layer.take(command_note());
  if (!command) return;
  const GivenValue& objective = layer.values.emplace("objective", *command).first->second;
  if (objective.text == command->text) return;
  throw InputError(
      "objective is {} (from {}), but the command is `troupe {}`; drop it, or use `troupe train`, which "
      "takes any objective",
      objective.text, objective.origin, command->text);
}

void drop_supervised_loss(const Flag& flag) {
  for (const std::string& type : items_of(flag.name, flag.value)) {
    if (type == "nll" || type == "chunked_nll") continue;
    const std::string commands = commands_with(&ObjectiveFacts::losses, type);
    flag.refuse(commands.empty() ? "the loss is always nll"
                                 : fmt::format("the loss of `troupe train` is always nll; use {}",
                                               type == "sigmoid" ? "`troupe dpo`" : commands));
  }
  flag.ignore();
}

void translate_shuffle(const Flag& flag, bool samples) {
  if (flag.word() == "none" || flag.word() == "null") return flag.ignore();
  if (samples) return flag.set("train_sampling_strategy", flag.is_on() ? "random" : "sequential");
  if (flag.is_on())
    flag.refuse("it would change the order of rows; leave it out, and see train_sampling_strategy");
  flag.ignore();
}

class ObjectiveChecks {
 public:
  ObjectiveChecks(const Settings& settings, const GivenSettings& given)
      : settings_(settings), given_(given), facts_(facts_of(settings)) {}

  void run() {
    check_owners();
    check_metric();
    if (settings_.goal() != Goal::sft) check_supervised_settings();
    if (has_word(facts_.settings, "loss_type")) check_losses();
    if (settings_.goal() == Goal::grpo) check_grpo();
    refusals_.throw_if_any();
  }

 private:
  void refuse(const std::string& name, std::string_view why) {
    const GivenValue& value = given_.at(name);
    refusals_.add(fmt::format("{} is '{:.200}' (from {}), but {}", name, value.text, value.origin, why));
  }

  void check_owners() {
    for (const auto& [name, value] : given_) {
      const std::string commands = commands_with(&ObjectiveFacts::settings, name);
      if (commands.empty() || has_word(facts_.settings, name)) continue;
      refuse(name, fmt::format("objective {} has no such setting; use {}, or leave it out",
                               settings_.objective, commands));
    }
  }

  void check_metric() {
    const std::string& metric = settings_.metric_for_best_model;
    if (metric.empty() || metric == "loss" || has_word(facts_.metrics, metric)) return;
    refuse("metric_for_best_model",
           fmt::format("objective {} does not measure that; use loss, {}", settings_.objective,
                       fmt::join(words_of(facts_.metrics), ", ")));
  }

  void check_supervised_settings() {
    const auto refuse_if = [&](bool is_wrong, const std::string& name, std::string_view why) {
      if (is_wrong) refuse(name, fmt::format("objective {} {}; leave it out", settings_.objective, why));
    };
    const bool scores = settings_.goal() == Goal::reward;
    const char* model = scores ? "gives each answer one score" : "trains a language model, not a classifier";
    const char* tokens = scores ? model : "takes its loss from the answers alone, and from all of each";
    refuse_if(settings_.packing, "packing", "needs each row by itself, and pads nothing");
    refuse_if(settings_.assistant_only_loss, "assistant_only_loss", tokens);
    refuse_if(!settings_.completion_only_loss, "completion_only_loss", tokens);
    refuse_if(!settings_.problem_type.empty(), "problem_type", model);
    refuse_if(settings_.num_labels && (!scores || settings_.num_labels != 1), "num_labels", model);
    refuse_if(!scores && settings_.lora_task_type == "SEQ_CLS", "lora_task_type", model);
  }

  void check_losses() {
    const std::vector<std::string>& types = settings_.loss_type;
    for (const std::string& type : types) {
      if (!has_word(facts_.losses, type)) {
        return refuse("loss_type",
                      fmt::format("objective {} does not support {:.100}; use one of {}", settings_.objective,
                                  type, fmt::join(words_of(facts_.losses), ", ")));
      }
      if (std::ranges::count(types, type) > 1)
        return refuse("loss_type", fmt::format("it names {} twice; see loss_weights", type));
    }
    if (types.size() > 1 && settings_.goal() != Goal::dpo)
      refuse("loss_type", fmt::format("objective {} takes one loss; keep one", settings_.objective));
    if (types.size() > 1 && std::ranges::count(types, "kto_pair") > 0)
      refuse("loss_type", "kto_pair cannot be added to other losses; give it alone");
    const std::vector<std::string>& weights = settings_.loss_weights;
    check_numbers("loss_weights", weights);
    if (settings_.goal() == Goal::dpo && !weights.empty() && weights.size() != types.size()) {
      refuse("loss_weights", fmt::format("it needs a number for each loss in loss_type: give {}, not {}",
                                         types.size(), weights.size()));
    }
    if (settings_.goal() != Goal::grpo && settings_.beta == 0 && types != std::vector<std::string>{"sft"})
      refuse("beta", fmt::format("objective {} needs it above 0; use 0.1, the default", settings_.objective));
  }

  void check_grpo() {
    if (settings_.temperature == 0)
      refuse("temperature", "a prompt's completions would then be all alike; use a value above 0");
    if (settings_.generation_batch_size && settings_.steps_per_generation)
      refuse("steps_per_generation", "generation_batch_size sizes a generation too; keep one");
    for (const std::string& name : settings_.reward_funcs) {
      const bool is_dotted = name.find('.') != std::string::npos && !name.starts_with('.') &&
                             !name.ends_with('.') && name.find_first_of("/: ") == std::string::npos;
      if (is_dotted || is_built_in_reward(name)) continue;
      refuse("reward_funcs", fmt::format("'{:.100}' names no function; write module.function, or one of {}",
                                         name, fmt::join(words_of(built_in_rewards), ", ")));
    }
    // An app may add rewards, so only the job's start can count them.
    check_numbers("reward_weights", settings_.reward_weights);
  }

  void check_numbers(const std::string& name, const std::vector<std::string>& items) {
    const auto is_number = [](const std::string& text) { return parse_number(text).has_value(); };
    if (!std::ranges::all_of(items, is_number)) refuse(name, "each item must be a number");
  }

  const Settings& settings_;
  const GivenSettings& given_;
  const ObjectiveFacts& facts_;
  Refusals refusals_;
};

}  // namespace

Goal Settings::goal() const {
  const auto found = std::ranges::find(objective_names, objective);
  TROUPE_ASSERT(found != objective_names.end());
  return static_cast<Goal>(found - objective_names.begin());
}

std::vector<double> weights_in(const std::vector<std::string>& list, size_t count) {
  TROUPE_ASSERT(list.empty() || list.size() == count);
  std::vector<double> weights(count, 1);
  std::ranges::transform(list, weights.begin(),
                         [](const std::string& text) { return parse_number(text).value(); });
  return weights;
}

bool is_built_in_reward(std::string_view name) { return has_word(built_in_rewards, name); }

GivenSettings::value_type objective_of_command(const std::string& name) {
  return {command_note(), {name, "the command"}};
}

void translate_for_objective(SettingsLayer& layer) {
  layer.refusals.attempt([&] { follow_command(layer); });
  const GivenValue* given = layer.find("objective");
  const std::string objective = given != nullptr ? given->text : "sft";
  const auto translate = [&](const std::string& name, const std::function<void(const Flag&)>& rule) {
    if (const std::optional<GivenValue> value = layer.take(name))
      layer.refusals.attempt([&] { rule({name, *value, layer}); });
  };
  if (objective == "sft") translate("loss_type", drop_supervised_loss);
  translate("shuffle_dataset", [&](const Flag& flag) { translate_shuffle(flag, objective == "grpo"); });
  // open-r1 gives it to its benchmarks, and in GRPO also to each prompt.
  translate("system_prompt", [&](const Flag& flag) {
    if (objective == "grpo") flag.refuse("put the system message in the rows or the template");
    flag.ignore();
  });
  // TRL's default, with which the new head would stay as it was drawn.
  if (const GivenValue* task = layer.find("lora_task_type"); objective == "reward" && task != nullptr)
    layer.values["lora_task_type"].text = "SEQ_CLS";
}

void settle_objective(Settings& settings, const GivenSettings& given) {
  const ObjectiveFacts& facts = facts_of(settings);
  if (settings.goal() != Goal::sft) {
    if (!given.contains("learning_rate")) settings.learning_rate = facts.learning_rate;
    if (!settings.beta) settings.beta = facts.beta;
    if (!settings.disable_dropout) settings.disable_dropout = facts.disables_dropout;
    if (settings.loss_type.empty()) settings.loss_type.emplace_back(words_of(facts.losses).front());
  }
  if (settings.goal() == Goal::kto && !given.contains("train_sampling_strategy"))
    settings.train_sampling_strategy = "sequential";
  if (settings.goal() == Goal::reward && settings.trains_adapter()) settings.lora_task_type = "SEQ_CLS";
  ObjectiveChecks(settings, given).run();
}

Settings defaults_for(const std::string& objective) {
  Settings settings{.objective = objective};
  settle_objective(settings, {});
  return settings;
}

NamedMetrics others_by_key(const Metrics& metrics) {
  NamedMetrics by_key;
  for (const auto& [name, value] : metrics.others)
    by_key[name.starts_with("eval_") ? name : "eval_" + name] = value;
  return by_key;
}

void check_for_training(const Settings& settings, const GivenSettings& given) {
  if (settings.goal() == Goal::grpo) return;
  Refusals refusals;
  for (const auto& [name, value] : given) {
    const Declaration* setting = find_declaration(name);
    if (setting == nullptr || setting->group != "Sampling") continue;
    refusals.add(fmt::format(
        "{} is '{}' (from {}), but objective {} samples nothing; use `troupe grpo` or `troupe predict`, or "
        "leave it out",
        name, value.text, value.origin, settings.objective));
  }
  refusals.throw_if_any();
}

}  // namespace troupe
