// What each objective takes: its settings, their defaults and their checks.
#pragma once

#include <array>
#include <string_view>

#include "config/problem_type.hpp"
#include "config/settings_layer.hpp"

namespace troupe {

// In the order of Goal.
inline constexpr std::array<std::string_view, 5> objective_names{"sft", "dpo", "kto", "reward", "grpo"};

// Whether `reward_funcs` may name the function without a module. Such a one runs none of the user's code.
bool is_built_in_reward(std::string_view name);

// The note by which a command such as `troupe dpo` sets the objective, and refuses any other.
GivenSettings::value_type objective_of_command(const std::string& name);

// Once all sources are in the layer, translates the flags whose meaning depends on the objective. Faults go
// to the layer's refusals.
void translate_for_objective(SettingsLayer& layer);

// What a job of this objective has when nothing else is given.
Settings defaults_for(const std::string& objective);

// Metrics::others by their keys in logs and replies, such as eval_kl.
NamedMetrics others_by_key(const Metrics& metrics);

// Gives what is not in `given` the objective's default, and checks the result. Throws InputError.
void settle_objective(Settings& settings, const GivenSettings& given);

// The checks that hold for a job that trains, and not for one that only evaluates or predicts. Throws
// InputError.
void check_for_training(const Settings& settings, const GivenSettings& given);

}  // namespace troupe
